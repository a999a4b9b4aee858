// What every page shares: keys, relative times, notices and live regions.
"use strict";

const sayso = (() => {
  const all = (selector, root = document) => [...root.querySelectorAll(selector)];
  const byId = (id) => document.getElementById(id);
  const on = (name, handler) => document.addEventListener(name, handler);
  const make = (tag, properties) => Object.assign(document.createElement(tag), properties);

  // Notices

  const notices = byId("notices");

  function notify(text, tone = "bad") {
    const notice = make("p", { className: `notice ${tone}`, textContent: text });
    notices.replaceChildren(notice);
    if (tone === "good") setTimeout(() => notice.remove(), 6000);
    return notice;
  }

  notices.addEventListener("click", (event) => event.target.closest(".notice")?.remove());
  all(".good", notices).forEach((notice) => setTimeout(() => notice.remove(), 6000));

  // Requests

  // The token is read each time, since signing in again changes it.
  const headers = () => ({
    "X-CSRFToken": document.cookie.match(/(?:^|; )csrftoken=([^;]*)/)?.[1] ?? "",
    "X-Sayso-Project": document.body.dataset.project,
  });
  // With HX-Request, a signed-out user gets 401 and not the sign-in page.
  const send = (url, options = {}) => fetch(url, { ...options, headers: { ...headers(), ...options.headers, "HX-Request": "true" } });
  const signInUrl = () => `${document.body.dataset.loginUrl}?next=${encodeURIComponent(location.pathname + location.search)}`;
  const isRead = (ctx) => ctx.request.method.toUpperCase() === "GET";
  const isRefresh = (ctx) => ctx.sourceEvent?.type === "live";

  on("htmx:config:request", ({ detail: { ctx } }) => {
    Object.assign(ctx.request.headers, headers());
    ctx.request.body?.delete?.("csrfmiddlewaretoken");
  });

  on("submit", ({ target: form }) => {
    if (form.method !== "post") return;
    if (form.elements.csrfmiddlewaretoken) form.elements.csrfmiddlewaretoken.value = headers()["X-CSRFToken"];
    if (!form.elements._project) form.append(make("input", { type: "hidden", name: "_project", value: document.body.dataset.project }));
  });

  // Tells the element that sent the request. Returns false if a listener shows the failure itself.
  const fail = (ctx, detail) => ctx.sourceElement.dispatchEvent(new CustomEvent("sayso:failed", { bubbles: true, cancelable: true, detail }));
  const UNKNOWN = "so this may or may not be saved. What you typed is kept.";
  let unreachable; // The notice that lasts until the server replies again.

  // A refusal comes as plain text. It becomes a notice and swaps nothing, so that drafts stay.
  on("htmx:after:request", (event) => {
    const { ctx } = event.detail;
    const { status, headers: received } = ctx.response;
    const isPlain = !received.get("Content-Type")?.startsWith("text/html");
    if (status < 500) unreachable?.remove();
    if (status < 400 || (status < 500 && !isPlain)) {
      if (!isRead(ctx)) all(".bad", notices).forEach((notice) => notice.remove());
      return;
    }
    event.preventDefault();
    const isUnknown = status >= 500 && !isRead(ctx);
    if (!fail(ctx, { status, isUnknown }) || (isRefresh(ctx) && status !== 401)) return;
    const fallback = `The server answered ${status}${isUnknown ? `, ${UNKNOWN}` : ". Try again."}`;
    const notice = notify(isPlain && ctx.text ? ctx.text : fallback);
    if (status === 401) notice.append(" ", make("a", { href: signInUrl(), textContent: "Sign in again" }));
  });

  on("htmx:error", ({ detail: { ctx } }) => {
    if (!ctx?.request || ctx.text !== undefined || isRefresh(ctx)) return;
    if (!fail(ctx, { status: 0, isUnknown: !isRead(ctx), isTimeout: ctx.request.signal?.reason === "timeout" })) return;
    if (isRead(ctx)) unreachable = notify("Not loaded: the server did not reply. Try again.");
    else notify(`The server did not reply, ${UNKNOWN}`);
  });

  on("htmx:before:request", ({ detail: { ctx } }) => {
    if (isRefresh(ctx)) return;
    const warn = () => (ctx.slowNotice = notify(`${isRead(ctx) ? "Loading" : "Sending"}… The server has not replied yet.`, "warn"));
    ctx.slowTimer = setTimeout(warn, 2500);
  });

  on("htmx:finally:request", ({ detail: { ctx } }) => {
    clearTimeout(ctx.slowTimer);
    ctx.slowNotice?.remove();
  });

  // Live regions: an element with data-live="requests" gets a `live` event when requests change.

  const connection = byId("connection");
  const lost = new Set();
  let lastMessageAt = Date.now();

  function showConnection(source, isUp) {
    if (isUp && lost.has(source)) unreachable?.remove();
    if (isUp) lost.delete(source);
    else lost.add(source);
    const state = lost.size ? "lost" : "live";
    if (connection.dataset.state === state) return;
    connection.dataset.state = state;
    connection.textContent = lost.size ? "Reconnecting" : "Live";
  }

  function refresh(selector) {
    all(selector).forEach((region) => region.dispatchEvent(new Event("live")));
  }

  on("htmx:ws:close", ({ target }) => target.isConnected && target !== document && showConnection(target.id, false));
  on("htmx:ws:after:connection", ({ target }) => {
    if (target === connection && lost.has(target.id)) refresh("[data-live]");
    showConnection(target.id, true);
  });

  connection?.addEventListener("htmx:ws:after:message:incoming", async (event) => {
    const { about, waiting } = await event.detail.message.json();
    lastMessageAt = Date.now();
    showConnection("silence", true);
    if (about.length) refresh(about.map((name) => `[data-live~="${name}"]`).join());
    document.title = (waiting ? `(${waiting}) ` : "") + document.title.replace(/^\(\d+\) /, "");
    const badge = byId("waiting");
    if (badge) Object.assign(badge, { textContent: waiting, hidden: !waiting });
  });

  // Times

  const UNITS = [[86400, "d"], [3600, "h"], [60, "min"], [1, "s"]];

  function showTimes() {
    for (const time of all("time[datetime]")) {
      const moment = new Date(time.dateTime);
      const seconds = (moment - Date.now()) / 1000;
      const [size, unit] = UNITS.find(([each]) => Math.abs(seconds) >= each) ?? UNITS[3];
      const length = `${Math.floor(Math.abs(seconds) / size)} ${unit}`;
      let text = seconds > 0 ? `in ${length}` : `${length} ago`;
      if (seconds > -10 && seconds < 2) text = "just now";
      if (Math.abs(seconds) > 30 * 86400) text = moment.toLocaleDateString(undefined, { dateStyle: "medium" });
      if ("bare" in time.dataset) text = length;
      if (time.textContent !== text) time.textContent = text;
      time.title ||= moment.toLocaleString(undefined, { dateStyle: "medium", timeStyle: "long" });
    }
  }

  showTimes();
  on("htmx:after:swap", showTimes);
  setInterval(() => {
    showTimes();
    if (connection && Date.now() - lastMessageAt > 12000) showConnection("silence", false);
  }, 5000);

  // Keys: data-key="a" clicks its element, or focuses it if it is a field. data-key-repeat lets a held key repeat.

  const isUsable = (element) => !element.disabled && (element.checkVisibility() || "keyHidden" in element.dataset);
  const isTyping = (element) => element.matches("textarea, select, [contenteditable], input:not([type=checkbox], [type=radio], [type=range])");

  // Where several parts of a page have the key, the one with the focus gets it.
  function keyTarget(key, focused) {
    const find = (scope) => scope && all("[data-key]", scope).find((each) => each.dataset.key.split(" ").includes(key) && isUsable(each));
    const only = (key === "Ctrl+Enter" && focused.closest("form")) || document.querySelector("dialog[open]");
    return only ? find(only) : find(focused.closest("[tabindex]")) || find(document);
  }

  on("keydown", (event) => {
    if (event.defaultPrevented || event.isComposing) return;
    const submits = event.key === "Enter" && (event.ctrlKey || event.metaKey);
    if (!submits && (event.ctrlKey || event.metaKey || event.altKey)) return;
    if (event.key === "Escape") {
      all("details.menu[open]").forEach((menu) => menu.removeAttribute("open"));
      if (isTyping(event.target)) return event.target.blur();
    }
    if (!submits && isTyping(event.target)) return;
    const key = submits ? "Ctrl+Enter" : event.key;
    const form = submits && event.target.closest("form");
    const target = keyTarget(key, event.target);
    if (!target && !form) return;
    event.preventDefault();
    if (event.repeat && !(target && "keyRepeat" in target.dataset)) return;
    if (!target) form.requestSubmit();
    else if (isTyping(target)) target.focus();
    else target.click();
  });

  byId("show-keys")?.addEventListener("click", () => {
    const dialog = byId("keys");
    const labels = new Map();
    for (const element of all("[data-key]").filter(isUsable)) {
      const copy = element.cloneNode(true);
      all("kbd", copy).forEach((kbd) => kbd.remove());
      if (!labels.has(element.dataset.key)) labels.set(element.dataset.key, element.dataset.keyLabel ?? copy.textContent.trim());
    }
    dialog.querySelector("dl").replaceChildren(...[...labels].flatMap(([keys, label]) => {
      const term = make("dt");
      term.append(...keys.split(" ").map((key) => make("kbd", { textContent: key })));
      return [term, make("dd", { textContent: label })];
    }));
    dialog.showModal();
  });

  on("click", ({ target }) => all("details.menu[open]").forEach((menu) => menu.contains(target) || menu.removeAttribute("open")));

  return { all, byId, on, make, notify, send, signInUrl, refresh, keyTarget, isTyping };
})();
