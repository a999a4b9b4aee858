// The browser's half of sending a form once (runs/views/once.py) and of asking first (confirmation.py).
"use strict";

(() => {
  const { on, make } = sayso;
  const DOUBLE_CLICK_MS = 1000;
  const newNonce = () => crypto.getRandomValues(new Uint32Array(4)).join("-");
  let submissions = new WeakMap(); // A form or a button → its nonce, and when it was last sent or answered.

  function submissionOf(source) {
    if (!submissions.has(source)) submissions.set(source, { nonce: newNonce() });
    return submissions.get(source);
  }

  // Whole pages. A form keeps its nonce for as long as its page is shown.

  addEventListener("submit", (event) => {
    const form = event.target;
    if (event.defaultPrevented || form.method !== "post") return;
    const submission = submissionOf(form);
    // A second request would cut off the first one's reply, which may carry a new session cookie.
    if (event.timeStamp - submission.sentAt < DOUBLE_CLICK_MS && event.submitter === submission.button) return event.preventDefault();
    Object.assign(submission, { sentAt: event.timeStamp, button: event.submitter });
    if (!form.elements._once) form.append(make("input", { type: "hidden", name: "_once" }));
    form.elements._once.value = submission.nonce;
  });

  addEventListener("pageshow", ({ persisted }) => persisted && (submissions = new WeakMap()));

  // htmx. The nonce stays until a reply has come, so a retry after a lost reply repeats it.

  on("htmx:config:request", ({ detail: { ctx } }) => {
    // What is posted while someone types is a preview.
    if (ctx.request.method !== "POST" || ["input", "load"].includes(ctx.sourceEvent?.type)) return;
    if (performance.now() - submissionOf(ctx.sourceElement).answeredAt > DOUBLE_CLICK_MS) submissions.delete(ctx.sourceElement);
    ctx.request.body.set("_once", submissionOf(ctx.sourceElement).nonce);
  });

  on("htmx:after:request", (event) => {
    const { ctx } = event.detail;
    if (ctx.request.method !== "POST") return;
    if (ctx.response.status < 500 && !ctx.hx.redirect) submissionOf(ctx.sourceElement).answeredAt = performance.now();
    if (ctx.response.status !== 428) return;
    event.preventDefault();
    askFirst(ctx);
  });

  on("input", ({ target }) => submissions.get(target.form)?.answeredAt && submissions.delete(target.form));

  // The second click of a double click sends nothing: another button may have taken the first one's place.
  document.addEventListener("click", (event) => {
    if (event.detail < 2 || !event.target.closest("button[hx-post], form button:not([type=button])")) return;
    event.preventDefault();
    event.stopImmediatePropagation();
  }, true);

  // Asking first

  // A page that asks is the reply to a POST, so Back or a reload would offer to send that again.
  const backTo = document.getElementById("confirmation")?.dataset.backTo;
  if (backTo) history.replaceState(null, "", backTo);

  function askFirst({ text, sourceElement: source, request }) {
    if (document.getElementById("confirmation")) return;
    const dialog = make("dialog", { innerHTML: text });
    dialog.setAttribute("aria-labelledby", "confirmation-title");
    dialog.addEventListener("close", () => {
      const values = Object.fromEntries(new FormData(dialog.querySelector("form")));
      dialog.remove();
      if (!dialog.returnValue) return;
      // A live update may have replaced the button meanwhile.
      htmx.ajax("POST", request.action, source.isConnected ? { source, values } : { values, swap: "none" });
    });
    document.body.append(dialog);
    dialog.showModal();
  }
})();
