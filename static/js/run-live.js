// Keeps a run's page equal to a fresh one. runs/run_page/frames.py makes the frames.
"use strict";

(() => {
  const { all, byId, notify } = sayso;
  const socket = byId("run-socket");
  const TRY_AGAIN = 4000;
  const SILENCE_MS = 15000;
  let from = socket.dataset.from;
  let cursor = Object.fromEntries(socket.dataset.cursor.split(",").map((each) => each.split(".")).map(([run, ...at]) => [run, at]));
  let connection, lastMessageAt, isLeaving, pieces;

  const swap = (target, style, text) => htmx.swap({ sourceElement: socket, target, swap: style, text });

  // A cursor that is left out only makes the server send more.
  socket.addEventListener("htmx:ws:before:connection", ({ detail }) => {
    ({ connection } = detail);
    const seen = Object.entries(cursor).slice(0, 200).map(([run, at]) => [run, ...at].join("."));
    connection.url = `${connection.url.split("?")[0]}?from=${from}&cursor=${seen}`;
    lastMessageAt = Date.now();
    isLeaving = false;
    pieces = "";
  });

  function reconnect() {
    isLeaving = true;
    connection.socket?.close(TRY_AGAIN);
  }

  function refetch() {
    cursor = {};
    reconnect();
  }

  // Returns false on a gap: the frame refers to a part that the page lacks.
  function place({ id, in: inside, after, digest, html, transient }) {
    const container = byId(inside);
    if (!container) return transient || inside.startsWith("slot-"); // Not every role has every slot.
    const previous = after && byId(after);
    let part = byId(id);
    if (after && !previous && !transient) return false;
    if (part?.dataset.digest !== digest) {
      if (!html) return transient;
      if (part) swap(part, "outerMorph", html);
      else swap(previous || container, previous ? "afterend" : after ? "beforeend" : "afterbegin", html);
      part = byId(id);
      runPage.changed(part);
    }
    if (after && !previous) return true;
    if (part.parentNode !== container || part.previousElementSibling !== previous) {
      const next = previous ? previous.nextSibling : container.firstChild;
      if (next !== part) container.insertBefore(part, next);
    }
    return true;
  }

  function apply(frame) {
    if (frame.deleted) return notify("This run has been deleted.");
    if (frame.newest !== undefined && runPage.isFollowing() && !all("#run-scroll form").length) {
      from = frame.newest;
      history.replaceState(null, "", location.pathname);
      return refetch();
    }
    const parts = frame.parts ?? [];
    if (!parts.every(place)) return refetch();
    const kept = new Set(parts.map(({ id }) => id));
    const gone = frame.whole ? all("[data-digest]").filter(({ id }) => !kept.has(id)) : (frame.gone ?? []).map(byId);
    gone.forEach((part) => part && swap(part, "delete", ""));
    Object.assign(cursor, frame.cursor);
    if (parts.length) showPanels();
  }

  socket.addEventListener("htmx:ws:after:message:incoming", ({ detail }) => {
    if (isLeaving) return;
    lastMessageAt = Date.now();
    const message = JSON.parse(detail.message.data);
    if (message.piece === undefined) return apply(message);
    pieces += message.piece;
    if (!message.last) return;
    const frame = JSON.parse(pieces);
    pieces = "";
    apply(frame);
  });

  // Heartbeats come every few seconds, so a silent socket is a dead one.
  setInterval(() => connection?.socket?.readyState === WebSocket.OPEN && Date.now() - lastMessageAt > SILENCE_MS && reconnect(), 5000);

  // A frame is the same for everyone, so each page fetches its own form for a pending request.
  function showPanels() {
    all(".run-may-answer .run-panel:empty").forEach((panel) => panel.dispatchEvent(new Event("show")));
  }

  // htmx would get to the page only after this script, and so miss the two events below.
  htmx.process(byId("main"));
  socket.dispatchEvent(new Event("start"));
  showPanels();

  const composer = byId("slot-composer");
  let sent;
  composer?.addEventListener("keydown", (event) => {
    if (event.key !== "Enter" || event.shiftKey || event.isComposing || event.target.id !== "run-text") return;
    event.preventDefault();
    event.target.form.requestSubmit();
  });
  composer?.addEventListener("htmx:before:request", () => (sent = byId("run-text").value));
  composer?.addEventListener("htmx:after:request", ({ detail }) => {
    const text = byId("run-text");
    if (detail.ctx.response.status >= 400 || !text) return;
    if (text.value.startsWith(sent)) text.value = text.value.slice(sent.length);
    runPage.follow(true);
  });
})();
