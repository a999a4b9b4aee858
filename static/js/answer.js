// The form that answers a request, in the inbox and on a run's page: the guard, drafts, modes and sending.
"use strict";

(() => {
  const { all, on, notify, isTyping } = sayso;
  const GUARD_MS = 600;
  const IDENTIFIER = /(^|[^a-z])(id|ids|uuid|key|sku|path|url|ref)$|[a-z]I[dD]s?$|^I[dD]\b/;
  const forms = () => all("form[data-answer]");
  const formOf = (element) => element.closest?.("form[data-answer]");
  const shown = (selector, form) => all(selector, form).filter((each) => each.checkVisibility());
  const states = new WeakMap();
  let shownAt = 0;

  // The guard: nothing is sent for a moment after a request appears, nor while another answer is being sent.

  // htmx puts a form on the page a little before it reports doing so.
  const isGuarded = (form) => !states.has(form) || performance.now() - shownAt < GUARD_MS || "leaving" in form.dataset;

  function showGuard() {
    for (const form of forms()) all("[name=do]", form).forEach((button) => button.setAttribute("aria-disabled", isGuarded(form)));
  }

  function guard() {
    shownAt = performance.now();
    showGuard();
    setTimeout(showGuard, GUARD_MS + 10);
  }

  // The start or the end of what is being approved, or a file of a diff, if it has never been on the screen.
  function unseenEdge(form) {
    const state = states.get(form);
    const parts = state && !state.sawAll ? shown("[data-judged]", form) : [];
    if (!parts.length) return null;
    const scroller = form.closest(".inbox-request, .run-scroll").getBoundingClientRect();
    const floor = Math.min(form.querySelector(".inbox-bar").getBoundingClientRect().top, scroller.bottom);
    state.sawStart ||= parts[0].getBoundingClientRect().top > scroller.top - 16;
    state.sawEnd ||= parts.at(-1).getBoundingClientRect().bottom < floor + 16;
    state.unseenFiles = (state.unseenFiles ?? all(".changes-file", form)).filter((file) => {
      const { top } = file.getBoundingClientRect();
      return file.isConnected && (top < scroller.top - 16 || top > floor - 32);
    });
    if (!state.sawStart) return [parts[0], "start"];
    if (state.unseenFiles.length) return [state.unseenFiles[0], "start"];
    state.sawAll = state.sawEnd;
    return state.sawEnd ? null : [parts.at(-1), "end"];
  }

  function barOffScreen(form) {
    const bar = form.querySelector(".inbox-bar");
    const { top, bottom } = bar.getBoundingClientRect();
    return bottom < 0 || top > innerHeight ? [bar, "end"] : null;
  }

  // What was typed for a different answer, which this action would not send.
  function unsentInput(form, action) {
    const { denial, reply } = form.elements;
    if (action !== "deny" && denial?.value.trim()) return "your reason for denying";
    if (action !== "reply" && reply?.value.trim()) return "the reply that you wrote";
    return action !== "form" && valuesIn(form, "[data-form]") !== states.get(form).blankForm ? "the form that you filled in" : "";
  }

  document.addEventListener("click", (event) => {
    const button = event.target.closest("[name=do]");
    const form = button && formOf(button);
    if (!form || isGuarded(form)) return;
    const hold = (text) => (event.preventDefault(), (states.get(form).notice = notify(text, "warn")));
    const isKey = !event.detail;
    if (isKey && forms().length > 1 && !form.parentNode.contains(document.activeElement)) {
      return hold("Not sent: several requests are on this page. Use the buttons of the one that you mean.");
    }
    const action = button.value.split(":")[0];
    const [unseen, block] = (["approve", "edit", "session", "always"].includes(action) && unseenEdge(form)) || (isKey && barOffScreen(form)) || [];
    if (unseen) {
      unseen.scrollIntoView({ block });
      hold("Not sent yet: there was more to see. Press again.");
      return guard();
    }
    const dropped = unsentInput(form, action);
    if (!dropped || states.get(form).warnedOf === dropped) return states.get(form).notice?.remove();
    states.get(form).warnedOf = dropped;
    hold(`Not sent yet: this answer leaves out ${dropped}. Press again to send it anyway.`);
    guard();
  }, true);

  // Before the page can move, and after.
  for (const name of ["keydown", "pointerdown", "wheel", "scroll"]) addEventListener(name, () => forms().forEach(unseenEdge), true);

  document.addEventListener("submit", (event) => {
    const form = formOf(event.target);
    if (!form || (event.submitter?.name === "do" && !isGuarded(form))) return;
    event.preventDefault();
    event.stopPropagation();
    if (!event.submitter) states.get(form).notice = notify("Not sent: nothing is chosen yet. Press Esc, then the key of your answer.", "warn");
  }, true);

  on("visibilitychange", () => document.hidden || guard());

  // Drafts stay in the tab, so they outlast a reload and a new sign-in.

  function store(key, draft) {
    try {
      sessionStorage[key] = draft;
    } catch {
      // Too large to store. It is still on the page.
    }
  }

  function save(form, more) {
    const secrets = all("[type=password]", form);
    const entries = [...new FormData(form)].filter(([name]) => !secrets.some((input) => input.name === name));
    const hadSecret = secrets.some((input) => input.value !== input.defaultValue);
    store(form.dataset.answer, JSON.stringify({ mode: form.dataset.mode, entries, hadSecret, hadEdit: isEdited(form), ...more }));
  }

  function restore(form) {
    const draft = JSON.parse(sessionStorage[form.dataset.answer] ?? "null");
    if (!draft) return;
    const values = new URLSearchParams(draft.entries);
    if (!draft.isDiscarded && values.get("revision") === (form.elements.revision?.value ?? null)) {
      sayso.fields.restore(form, draft.entries);
      form.dataset.mode = draft.mode;
      if (draft.hadSecret && !("refused" in form.dataset)) notify("What you typed in a secret field was not kept. Type it again.", "warn");
      return;
    }
    // The edit was discarded, or was of other arguments, but the typed text still applies.
    all("[data-words]", form).forEach((box) => (box.value = values.get(box.name) ?? ""));
    if (draft.hadEdit && !draft.isDiscarded) notify("Someone changed this request, so your own edit of it was not kept.", "warn");
    save(form);
  }

  // Modes. A changed call stays on the screen until it is sent or discarded.

  const valuesIn = (form, part) => JSON.stringify(all(`${part} [name]`, form).map(({ name, value, checked }) => [name, value, checked]));
  const isEdited = (form) => valuesIn(form, "[data-edit]") !== states.get(form).unedited;

  // The boxes may be far off the screen, so the bar repeats them.
  function showLeftOut(form) {
    const line = form.querySelector("[data-left-out]");
    if (!line) return;
    const names = all("[name=leave_out]:checked", form).map((box) => box.closest(".changes-file").querySelector("code").textContent);
    const more = names.length > 3 ? ` and ${names.length - 3} more` : "";
    line.textContent = names.length ? `Left out: ${names.slice(0, 3).join(", ")}${more}` : "Nothing is left out.";
  }

  function showMode(form) {
    const edited = isEdited(form);
    if (edited && form.dataset.mode === "read") form.dataset.mode = "edit";
    all("[data-discard]", form).forEach((button) => (button.hidden = !edited));
    form.querySelector("[data-back]").hidden = edited && form.dataset.mode === "edit";
    showLeftOut(form);
    const typed = `deny:${form.elements.denial?.value}`;
    all("[value^='deny:']", form).forEach((button) => button.classList.toggle("primary", button.value === typed));
  }

  function focusMode(form) {
    const { mode } = form.dataset;
    const fields = shown(`[data-in="${mode}"] :is(input:not([type=checkbox]), textarea, select:not(.fields-state))`, form);
    const nameOf = (field) => (field.labels[0]?.textContent ?? field.ariaLabel ?? "").trim();
    // Identifiers are seldom edited, and a stray key would corrupt one.
    const safe = fields.find((field) => mode !== "edit" || !(IDENTIFIER.test(nameOf(field)) || field.matches("select, .plan-task input")));
    const first = safe ?? fields[0] ?? form.closest("[tabindex]");
    first.focus({ preventScroll: !fields.length });
    if (mode === "edit" && safe?.matches(".fields-number")) first.select();
    else if (fields.length) first.setSelectionRange?.(first.value.length, first.value.length);
  }

  on("click", ({ target }) => {
    const form = formOf(target);
    if (target.closest("[data-discard]")) save(form, { isDiscarded: true });
    const button = target.closest("[data-to-mode]");
    if (!button) return;
    form.dataset.mode = button.dataset.toMode;
    showMode(form);
    if ("back" in button.dataset) form.closest("[tabindex]").focus({ preventScroll: true });
    else if (form.dataset.mode === "edit" && form.elements.leave_out) form.querySelector("[name=leave_out]").focus();
    else focusMode(form);
    if (form.dataset.answer in sessionStorage) save(form);
  });

  // After a click on "Leave out", the space bar must scroll on through the diff, and not undo the tick.
  on("click", ({ target, detail: isPointer }) => {
    if (isPointer && target.name === "leave_out") formOf(target).closest("[tabindex]").focus({ preventScroll: true });
  });

  on("input", ({ target }) => {
    if (target.dataset.draft) store(target.dataset.draft, target.value);
    const form = formOf(target);
    if (!form) return;
    states.get(form).warnedOf = "";
    showMode(form);
    save(form);
  });

  on("keydown", (event) => {
    const form = formOf(event.target);
    if (!form || event.key !== "Enter" || event.ctrlKey || event.metaKey || event.isComposing) return;
    const picked = event.target.name === "denial" && form.querySelector("[value^='deny:'].primary");
    // In a one-line field, Enter would press the form's first button.
    if (picked || event.target.matches("input, select")) event.preventDefault();
    if (picked && !event.repeat) picked.click();
  });

  // Sending. Without a reply, only the request's status can tell whether the answer was saved.

  const say = (form, text) => Object.assign(form.querySelector(".inbox-unsent"), { hidden: !text, textContent: text });
  const ownVote = (form) => form.querySelector(".inbox-status")?.dataset.ownVote;
  const check = (form) => form.querySelector(".inbox-status")?.dispatchEvent(new Event("live"));

  on("htmx:config:request", ({ target, detail: { ctx } }) => {
    if (!target.dataset?.answer) return;
    if (ownVote(target) !== undefined) ctx.request.timeout = "15s";
    states.get(target).ifUnsaved = "";
    say(target, "");
  });

  on("htmx:after:request", ({ target, detail: { ctx } }) => {
    if (ctx.response.status >= 300 || !target.matches?.("form")) return;
    sessionStorage.removeItem(target.dataset.answer ?? target.querySelector("[data-draft]")?.dataset.draft);
  });

  on("sayso:failed", (event) => {
    const { target: form, detail: { isUnknown, isTimeout } } = event;
    if (!form.dataset.answer) return;
    const unsaved = `${isTimeout ? "Not saved so far" : "Not sent"}. Your draft is kept.`;
    say(form, isUnknown ? "No reply came, so your answer may or may not be saved. It is safe to send it again." : unsaved);
    Object.assign(states.get(form), { hasFailed: true, ifUnsaved: isUnknown && unsaved });
    if (isUnknown) event.preventDefault();
    check(form);
  });

  function statusArrived(form) {
    const state = states.get(form);
    if (state.hasFailed && ownVote(form) && ownVote(form) !== state.ownVote) {
      state.hasFailed = false;
      sessionStorage.removeItem(form.dataset.answer);
      say(form, "");
      notify("Your answer was saved.", "good");
    } else if (state.ifUnsaved) say(form, state.ifUnsaved);
    state.ifUnsaved = "";
  }

  setInterval(() => forms().forEach((form) => states.get(form)?.ifUnsaved && check(form)), 3000);

  function setUpNewForms() {
    all("[data-draft]").forEach((box) => (box.value ||= sessionStorage[box.dataset.draft] ?? ""));
    for (const form of forms().filter((each) => !states.has(each))) {
      // A refused edit comes back in the fields, so they no longer show the unedited call.
      const unedited = form.dataset.mode === "edit" ? null : valuesIn(form, "[data-edit]");
      states.set(form, { unedited, blankForm: valuesIn(form, "[data-form]"), ownVote: ownVote(form) });
      restore(form);
      showMode(form);
      const invalid = form.querySelector("[aria-invalid=true]");
      const takesText = form.dataset.mode !== "read" || "awaitsText" in form.dataset;
      if (invalid) invalid.focus();
      else if (takesText && forms().length === 1 && !isTyping(document.activeElement)) focusMode(form);
      if (!("refused" in form.dataset)) guard();
    }
  }

  on("htmx:after:process", setUpNewForms);
  on("htmx:after:swap", ({ detail: { ctx } }) => {
    setUpNewForms();
    if (ctx.sourceElement?.matches(".inbox-status") && formOf(ctx.sourceElement)) statusArrived(formOf(ctx.sourceElement));
  });
  on("sayso:leaving", showGuard);
  setUpNewForms();
})();
