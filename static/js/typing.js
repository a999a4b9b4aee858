// Tells a command from typing, on pages that can answer a request. It sees each key before app.js does.
//
// A key is a command only if it has a pause on both sides, so it acts one pause after it is pressed.
// Anything else is typing, which turns the keys off until Esc or a click. Harmless keys act at once:
// those that open a box, and "quick" ones (data-key-quick or data-key-repeat), which may also follow each other.
"use strict";

sayso.typing = (() => {
  const { on, notify, keyTarget, isTyping } = sayso;
  const PAUSE_MS = 700;
  const isTextKey = (key) => [...key].length === 1 || ["Enter", "Tab", "Backspace", "Dead", "Process"].includes(key);
  let burst = { text: "", at: -Infinity }; // The keys since the last pause, and the kind of the latest.
  let writing = null; // The form that is being typed in, and what followed its opening key without a pause.
  let waiting = null; // The command that acts once the pause is over.
  let lockNotice = null;

  function stop(event) {
    event.preventDefault();
    event.stopImmediatePropagation();
  }

  function cancel() {
    const was = waiting;
    waiting = null;
    clearTimeout(was?.timer);
    was?.element.classList.remove("key-pressed");
    return was;
  }

  // Click the element unless another key comes first.
  function clickAfterPause(element) {
    cancel();
    element.classList.add("key-pressed");
    const act = () => cancel() && element.isConnected && element.click();
    waiting = { element, timer: setTimeout(act, PAUSE_MS) };
  }

  function reset() {
    lockNotice?.remove();
    cancel();
    writing = lockNotice = null;
    burst.at = -Infinity;
  }

  function lock(event) {
    cancel();
    if (event.key !== "Tab") stop(event);
    if (!lockNotice?.isConnected) lockNotice = notify("That looked like typing, so nothing was sent and the keys are off. Press Esc to turn them on.", "warn");
  }

  // A question takes stray typing as its answer. The present key then lands in the box by itself.
  function redirect(event, earlier) {
    const boxes = sayso.all("form[data-answer]").map((form) => form.querySelector("[data-answer-box]"));
    const box = boxes.length === 1 && boxes[0];
    if (!box || !box.checkVisibility() || event.key.length > 1) return false;
    event.stopImmediatePropagation();
    cancel();
    box.focus();
    box.value += earlier;
    writing = { form: box.form };
    return true;
  }

  // "everything" opens the edit and types "verything". A number, or a capital after `d` or `r`, is no such word.
  function mayBeOneWord({ runOn = "", form }) {
    return /\p{L}/u.test(runOn) && (form.dataset.mode === "edit" || !/^\p{Lu}/u.test(runOn));
  }

  function send(event) {
    if (lockNotice || (writing && writing.form !== event.target.closest("form"))) return lock(event);
    if (!writing || !mayBeOneWord(writing)) return;
    if (writing.isWarned && !event.repeat && (event.ctrlKey || event.metaKey)) return (writing = { form: writing.form });
    stop(event);
    writing.isWarned = true;
    notify("Not sent yet: the first letter that you typed opened this box. Check the text, then press Ctrl+Enter.", "warn");
  }

  function keyInField(event, previous) {
    const { key, target: field } = event;
    cancel();
    if (key === "Tab" || !field.form) return;
    if (writing && writing.form !== field.form) return lock(event);
    const isAnswer = "answer" in field.form.dataset;
    if (key === "Enter" && (lockNotice || !isAnswer)) return send(event);
    // A quick reason's number, as the first key in its box.
    const pick = !writing && !lockNotice && !field.value && "keyDigits" in field.dataset && /^\d$/.test(key) && keyTarget(key, field);
    if (pick) clickAfterPause(pick);
    writing ??= { form: field.form, runOn: previous === "opener" ? "" : undefined };
    writing.isWarned = false;
    if (writing.runOn !== undefined && key.length === 1) writing.runOn += key;
  }

  function keyOutsideFields(event, previous, earlier) {
    const { key, target } = event;
    if (lockNotice) return lock(event);
    if (key === "Tab") return previous && previous !== "opener" && !writing ? lock(event) : (burst.at = -Infinity);
    const pressed = (key === " " || key === "Enter") && target.closest(key === " " ? "button, summary, input" : "button, summary, a[href]");
    if (pressed && pressed.matches("[data-add], [data-remove], summary, input") && (writing || !previous)) return;
    if (writing) return lock(event);

    const element = pressed || keyTarget(key, target);
    const isQuick = element ? !pressed && element.matches("[data-key-quick], [data-key-repeat]") : key === " ";
    const mayFollow = {
      quick: isQuick || element?.matches("[data-key-after-quick]"),
      opener: element && /^\d$/.test(key),
      early: key === earlier,
    };
    if (previous && !mayFollow[previous]) return redirect(event, earlier) || lock(event);
    if (isQuick) {
      burst.kind = "quick";
      if (waiting) clickAfterPause(waiting.element);
    } else if (!element) redirect(event, earlier);
    else if (isTyping(element) || element.matches("[data-to-mode], summary")) burst.kind = "opener";
    else {
      stop(event);
      if (element.getAttribute("aria-disabled") === "true") burst.kind = "early";
      else clickAfterPause(element);
    }
  }

  const canAnswer = () => document.querySelector("form[data-answer], main.inbox") && !document.querySelector("dialog[open]");

  document.addEventListener("keydown", (event) => {
    const { key = "", target } = event;
    if (key === "Escape" || !canAnswer()) {
      if (key === "Escape" && (lockNotice || waiting)) stop(event);
      return reset();
    }
    const hasModifier = event.ctrlKey || event.metaKey;
    if (!isTextKey(key) || ((hasModifier || event.altKey) && key !== "Enter")) return;
    if (!writing?.form.isConnected) writing = null;
    if (event.repeat && key !== "Tab" && !isTyping(target) && !keyTarget(key, target)?.matches("[data-key-repeat]")) {
      return target.closest("button, a") && stop(event);
    }
    const { text: earlier, kind: previous } = performance.now() - burst.at < PAUSE_MS ? burst : { text: "" };
    burst = { text: earlier + (key.length === 1 ? key : ""), at: performance.now(), kind: "text" };
    if (key === "Enter" && hasModifier) return waiting && !isTyping(target) ? lock(event) : (cancel(), send(event));
    if (isTyping(target)) keyInField(event, previous);
    else keyOutsideFields(event, previous, earlier);
  }, true);

  // Some browsers press a button when the space bar comes up, even if its keydown was cancelled.
  on("keyup", (event) => event.key === " " && (lockNotice || waiting) && event.target.matches("button") && event.preventDefault());
  on("pointerdown", reset);
  on("htmx:before:request", ({ target }) => {
    if (!target.dataset?.answer) return;
    cancel();
    burst.at = -Infinity;
  });

  return { clickAfterPause, waitingFor: () => waiting?.element };
})();
