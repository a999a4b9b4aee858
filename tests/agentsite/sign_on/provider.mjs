// npm's oidc-provider with a sample sign-in form: node provider.mjs FOLDER PORT REDIRECT_URI
import { createRequire } from "node:module";
import { text } from "node:stream/consumers";
import { pathToFileURL } from "node:url";

const [folder, port, redirectUri] = process.argv.slice(2);
const { default: Provider } = await import(pathToFileURL(createRequire(`${folder}/`).resolve("oidc-provider")));
const groups = new Map();
const client = (id) => ({ client_id: id, client_secret: "sample", redirect_uris: [redirectUri] });

// On localhost, which is another site than Sayso's 127.0.0.1, as a company's provider would be.
const provider = new Provider(`http://localhost:${port}`, {
  clients: [client("sayso"), client("another")],
  pkce: { required: () => true },
  claims: { openid: ["sub"], email: ["email"], profile: ["preferred_username", "groups"] },
  features: { devInteractions: { enabled: false } }, // Those pages load fonts from the internet.
  findAccount: (ctx, sub) => ({ accountId: sub, claims: () => ({ sub, preferred_username: sub, groups: groups.get(sub) }) }),
});

async function interact(ctx) {
  const { params } = await provider.interactionDetails(ctx.req, ctx.res);
  if (ctx.method === "GET") {
    ctx.body = `<!doctype html><title>Sample provider</title><form method="post">
      <label>Person <input name="sub"></label> <label>Groups <input name="groups"></label>
      <button>Allow</button> <button name="refuse">Refuse</button></form>`;
    return;
  }
  const form = new URLSearchParams(await text(ctx.req));
  let result = { error: "access_denied", error_description: "The person refused." };
  if (!form.has("refuse")) {
    const accountId = form.get("sub");
    groups.set(accountId, form.get("groups").split(" ").filter(Boolean));
    const grant = new provider.Grant({ accountId, clientId: params.client_id });
    grant.addOIDCScope(params.scope);
    result = { login: { accountId }, consent: { grantId: await grant.save() } };
  }
  ctx.status = 303;
  ctx.redirect(await provider.interactionResult(ctx.req, ctx.res, result));
}

provider.use(async (ctx, next) => {
  if (ctx.path.startsWith("/interaction/")) return interact(ctx);
  await next();
  // This person's ID token is genuine, but is for the other client.
  const code = ctx.oidc?.route === "token" && ctx.oidc.entities.AuthorizationCode;
  if (code?.accountId === "wrong-audience") {
    const token = new provider.IdToken({ sub: code.accountId }, { ctx, client: await provider.Client.find("another") });
    token.scope = "openid";
    token.set("nonce", code.nonce);
    ctx.body.id_token = await token.issue({ use: "idtoken" });
  }
});
provider.listen(Number(port), "127.0.0.1");
