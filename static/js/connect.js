// The page that connects an agent: shows the chosen steps, copies them, and waits for the first request.
"use strict";

(() => {
  const { all, byId, on, notify, send } = sayso;
  const form = byId("connect");

  function showChoice() {
    const kind = form.elements.kind.value;
    all("[data-kind]").forEach((part) => (part.hidden = part.dataset.kind !== kind));
    all("[data-needs-token]").forEach((part) => (part.hidden = kind === "ag-ui"));
  }

  addEventListener("pageshow", showChoice); // Back restores the radio buttons without a change event.
  form.addEventListener("change", ({ target }) => {
    if (target.name !== "kind") return;
    showChoice();
    // Once there is a token, a reload must repeat the same POST to show it again.
    if ("hasToken" in form.dataset) return;
    const url = new URL(location);
    url.searchParams.set("kind", target.value);
    history.replaceState(null, "", url);
  });
  // Enter on a radio button would submit the form, though its button is hidden or gone.
  form.addEventListener("submit", (event) => form.querySelector("button")?.checkVisibility() || event.preventDefault());

  // Not htmx: its swaps replace the history entry, and a reload is then a GET, which cannot show the token.
  const arrival = byId("arrival");
  let shown, latest;

  arrival?.addEventListener("live", async () => {
    const request = (latest = send(arrival.dataset.url).then((response) => response.ok && response.text()));
    const html = await request.catch(() => null); // The region is refreshed again once the connection is back.
    if (html && html !== shown && request === latest) arrival.innerHTML = shown = html;
  });
  arrival?.dispatchEvent(new Event("live"));

  on("click", async ({ target }) => {
    if (!target.matches("[data-copy]")) return;
    const code = target.closest("li").querySelector("pre");
    try {
      await navigator.clipboard.writeText(`${code.textContent}\n`);
      notify("Copied.", "good");
    } catch {
      // Browsers offer the clipboard only on HTTPS and on localhost.
      getSelection().selectAllChildren(code);
      notify("This browser did not allow copying. The lines are selected: copy them yourself.", "warn");
    }
  });
})();
