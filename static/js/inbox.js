// The inbox's list: moving, selecting, holding a claim, and browser notifications.
"use strict";

(() => {
  const { all, byId, on, notify, send, refresh } = sayso;
  const pane = byId("detail");
  const tab = { "X-Sayso-Tab": pane.dataset.tab };
  const opened = () => pane.querySelector("[data-request]")?.dataset;
  const shown = () => opened()?.request;
  const picked = () => all("[name=id]:checked", byId("list"));
  const isWatched = () => !document.hidden && pane.checkVisibility(); // A phone shows the list or the request.
  const rowIds = () => all(".inbox-row").map((row) => row.id.slice(4));
  let opening = null; // The row that is being opened.
  let order = []; // The rows as they were when the open request was last among them.
  let isPointing = false;

  on("htmx:config:request", (event) => {
    const { ctx } = event.detail;
    Object.assign(ctx.request.headers, tab);
    // Moving on would cut off an answer that the server has yet to acknowledge.
    if (ctx.target === pane && pane.querySelector("form.htmx-request[data-answer]")) event.preventDefault();
    // Opening what arrives would claim it.
    if (ctx.target === pane && ctx.sourceEvent?.type === "live" && !isWatched()) event.preventDefault();
    if (ctx.target?.id === "list" && isPointing) ctx.request.headers["X-Sayso-Rows"] = rowIds().slice(0, 100).join();
  });

  // Rows keep their places while the mouse is over them.

  function setPointing(value) {
    if (isPointing && !value) {
      isPointing = false;
      refresh("#list");
    }
    isPointing = value;
  }

  on("pointermove", ({ target, pointerType }) => setPointing(pointerType === "mouse" && Boolean(target.closest("#rows"))));
  on("keydown", () => setPointing(false));
  document.documentElement.addEventListener("pointerleave", () => setPointing(false));

  // Moving

  function mark() {
    const current = `row-${opening ?? shown()}`;
    if (byId(current)) order = rowIds();
    all(".inbox-row").forEach((row) => row.querySelector("a").setAttribute("aria-current", row.id === current));
    byId("bulk").hidden = !picked().length;
    byId("bulk-count").textContent = picked().length;
  }

  // The row that `j` or `k` has reached, which opens once the keys pause, or else the open one.
  const currentId = () => sayso.typing.waitingFor()?.closest(".inbox-row")?.id.slice(4) ?? opening ?? shown();

  function move(step) {
    const current = currentId();
    const ids = byId(`row-${current}`) || !order.includes(current) ? rowIds() : [...order];
    if (step < 0 && ids.includes(current)) ids.reverse();
    const link = ids.slice(ids.indexOf(current) + 1).map((id) => byId(`row-${id}`)?.querySelector("a")).find(Boolean);
    link?.scrollIntoView({ block: "nearest" });
    const next = link ?? byId(step > 0 ? "later" : "earlier");
    if (next) sayso.typing.clickAfterPause(next);
  }

  on("click", ({ target }) => {
    if (target.dataset.move) move(Number(target.dataset.move));
    if (target.id === "pick") byId(`row-${currentId()}`)?.querySelector("input")?.click();
    if (target.dataset.pickAll) all("[name=id]", byId("list")).forEach((box) => (box.checked = target.dataset.pickAll === "yes"));
    if (target.matches("[name=id], [data-pick-all]")) mark();
  });

  // So that the arrow keys scroll the request, and a screen reader starts there.
  const focusPane = () => pane.contains(document.activeElement) || pane.querySelector("article")?.focus({ preventScroll: true });

  function setLeaving(ctx, isLeaving) {
    if (ctx.target !== pane || ctx.sourceEvent?.type === "live") return;
    if (!isLeaving && pane.latest !== ctx) return;
    pane.latest = ctx;
    opening = isLeaving ? ctx.sourceElement.closest(".inbox-row")?.id.slice(4) : null;
    pane.querySelector("form")?.toggleAttribute("data-leaving", isLeaving);
    document.dispatchEvent(new Event("sayso:leaving"));
    mark();
  }

  on("htmx:before:request", ({ detail: { ctx } }) => setLeaving(ctx, true));
  on("htmx:finally:request", ({ detail: { ctx } }) => setLeaving(ctx, false));

  on("htmx:after:swap", ({ detail: { ctx } }) => {
    if (ctx.target === pane) {
      opening = null;
      if (ctx.sourceEvent?.type !== "live") focusPane();
      if (ctx.request.method === "POST") refresh("#list");
      if (ctx.request.action.includes(pane.dataset.bulkUrl) && ctx.request.method === "POST") picked().forEach((box) => (box.checked = false));
      const notice = pane.querySelector("[data-notice]");
      if (notice && (notice.dataset.notice || !byId("list").checkVisibility())) notify(notice.textContent, "good");
    } else if (ctx.target.id === "list") pane.querySelector(".empty")?.dispatchEvent(new Event("live"));
    mark();
    announce();
  });

  // A draft belongs to its request, so that is where a reload or a new sign-in must lead.
  pane.addEventListener("input", () => shown() && history.replaceState(history.state, "", opened().url + location.search));

  // The claim is renewed only while someone can see the request.

  const post = (url) => send(url, { method: "POST", keepalive: true, headers: tab }).catch(() => {});

  async function renew() {
    if (document.hidden) return;
    if (shown() && !opening && isWatched()) await post(opened().claimUrl);
    refresh("[data-live~=claims]");
  }

  setInterval(renew, 20000);
  on("visibilitychange", renew);
  addEventListener("pagehide", () => post(pane.dataset.releaseUrl));

  // Notifications

  const bell = byId("bell");
  const isOn = () => window.Notification?.permission === "granted" && localStorage.notify === "on";
  let newest = Number(byId("list").dataset.newestAt);

  function announce() {
    const { newestAt, newestUrl, newestText } = byId("list").dataset;
    if (!(Number(newestAt) > newest)) return;
    newest = Number(newestAt);
    if (!isOn() || document.hasFocus()) return;
    // One tag, so that a burst leaves one notification.
    new Notification("A request is waiting", { body: newestText, tag: "sayso", renotify: true }).onclick = () => {
      window.focus();
      location.assign(newestUrl);
    };
  }

  bell.hidden = !window.Notification;
  bell.setAttribute("aria-pressed", isOn());
  bell.addEventListener("click", async () => {
    localStorage.notify = isOn() ? "off" : "on";
    if ((await Notification.requestPermission()) !== "granted") notify("Your browser blocks notifications from this site. Allow them in its settings.");
    bell.setAttribute("aria-pressed", isOn());
  });

  // The server opens a request without knowing that the screen has room only for the list.
  if (shown() && !isWatched()) post(pane.dataset.releaseUrl);
  mark();
  focusPane();
})();
