// A socket that has closed cannot say why. This asks, so that nobody waits for a connection that will not come.
"use strict";

(() => {
  const { on, make, notify, headers } = sayso;
  const connection = document.getElementById("connection");
  const badge = document.getElementById("access");
  if (!connection) return;

  async function check() {
    const response = await fetch("/access/", { headers: { ...headers(), "HX-Request": "true" } }).catch(() => null);
    const isSignedOut = response?.status === 401;
    const isRemoved = [403, 404].includes(response?.status);
    if (!(isSignedOut || isRemoved || response?.ok)) return;
    const wasShown = !badge.hidden;
    badge.hidden = response.ok;
    connection.hidden = !response.ok;
    badge.textContent = isSignedOut ? "Signed out" : "No access";
    badge.href = isSignedOut ? `/login/?next=${encodeURIComponent(location.pathname + location.search)}` : "/";
    if (!isRemoved || wasShown) return;
    const link = make("a", { href: "/", textContent: "Go to the start page" });
    notify(`You are no longer a member of ${document.body.dataset.project}.`).append(" ", link);
  }

  connection.addEventListener("htmx:ws:close", check);
  connection.addEventListener("htmx:ws:after:connection", () => badge.hidden || check());
  on("visibilitychange", () => badge.hidden || document.hidden || check());
})();
