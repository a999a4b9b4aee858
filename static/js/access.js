// When the socket closes, checks whether the user was signed out or removed, and shows that.
"use strict";

(() => {
  const { byId, on, make, notify, send, signInUrl } = sayso;
  const connection = byId("connection");
  const badge = byId("access");
  if (!connection) return;
  const homeUrl = badge.getAttribute("href");

  async function check() {
    const response = await send(badge.dataset.checkUrl).catch(() => null);
    const isSignedOut = response?.status === 401;
    const isRemoved = [403, 404].includes(response?.status);
    if (!(isSignedOut || isRemoved || response?.ok)) return;
    const wasShown = !badge.hidden;
    badge.hidden = response.ok;
    connection.hidden = !response.ok;
    badge.textContent = isSignedOut ? "Signed out" : "No access";
    badge.href = isSignedOut ? signInUrl() : homeUrl;
    if (!isRemoved || wasShown) return;
    const link = make("a", { href: homeUrl, textContent: "Go to the start page" });
    notify(`You are no longer a member of ${document.body.dataset.project}.`).append(" ", link);
  }

  connection.addEventListener("htmx:ws:close", check);
  connection.addEventListener("htmx:ws:after:connection", () => badge.hidden || check());
  on("visibilitychange", () => badge.hidden || document.hidden || check());
})();
