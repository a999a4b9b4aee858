// Labelling. Each save waits in localStorage until the server has answered it.
"use strict";

(() => {
  const { all, on, notify, send } = sayso;
  const one = (selector, root = document) => root.querySelector(selector);
  const sheet = one("[data-rater]");
  const { rater, base, query = "" } = sheet.dataset;
  const saveUrl = sheet.dataset.saveUrl + query;
  const here = base ? base + query : location.pathname;
  const steps = all(".annotate-step[data-index]");
  const stepAt = (index) => steps.find((step) => step.dataset.index == index);

  // Saving

  const prefix = `sayso-save:${rater}:`;
  const waiting = () => Object.keys(localStorage).filter((key) => key.startsWith(prefix)).sort();
  const unsent = () => waiting().map((key) => JSON.parse(localStorage[key])).filter((save) => save.page === here);
  const places = all("[data-name]");
  let stamp = 0, timer, isSending, retryCause, refusal;

  function post(url, body, more = {}, keepalive = false) {
    const fields = new URLSearchParams(body);
    Object.entries({ ...more, rater }).forEach(([name, value]) => fields.set(name, value));
    return send(url, { method: "POST", body: fields, keepalive, signal: AbortSignal.timeout(20000) });
  }

  // The server applies a save once, and can undo it, by the id that this gives it.
  function enqueue(save, delay = 0) {
    const id = `${(stamp = Math.max(stamp + 1, Date.now()))}-${crypto.getRandomValues(new Uint32Array(1))}`;
    localStorage[prefix + id] = JSON.stringify({ ...save, id, page: here });
    refusal = null;
    clearTimeout(timer);
    timer = setTimeout(flush, delay);
    showStatus();
    return id;
  }

  async function flush() {
    if (isSending) return;
    isSending = true;
    try {
      for (let key; (key = waiting()[0]); ) {
        const save = JSON.parse(localStorage[key]);
        // Labels are applied once by their key. Finishing a task is an ordinary form.
        const response = await post(save.url, save.body, { [save.finishes ? "_once" : "key"]: save.id ?? "" });
        const text = await response.text();
        if (response.status >= 500 || [401, 403, 429].includes(response.status)) throw response.status;
        localStorage.removeItem(key);
        retryCause = null;
        answered(save, text[0] === "{" ? JSON.parse(text) : { error: text });
      }
    } catch (cause) {
      retryCause = cause === 401 ? "sign in again, in another tab" : "retrying";
      timer = setTimeout(flush, 2000);
    }
    isSending = false;
    showStatus();
  }

  // A page that is closing cannot wait for its turn in the queue. What it sends stays queued too.
  function sendBeforeLeaving() {
    const typed = unsent().filter((save) => save.place !== undefined).map((save) => [save.id, save.fields]);
    if (!typed.length) return;
    post(saveUrl, { leaving: JSON.stringify(Object.fromEntries(typed)) }, {}, true).catch(() => {});
  }

  function answered(save, reply) {
    const { error, field, html, next } = reply;
    const isNewest = localStorage[draftKey(save.url)] === save.typed;
    if (save.typed && isNewest && !error) localStorage.removeItem(draftKey(save.url));
    if (error) holdBack(save);
    if (save.page !== here) return error && notify(`A change to another item was not saved: ${error}`);

    const step = stepAt(save.index);
    const place = places[save.place] ?? places.find((each) => each.dataset.name === field);
    if (step && save.typed && isNewest && !error) closeCorrection(step);
    reply.steps?.forEach(showStored);
    if (next) location.assign(next);
    if (!error) return;
    if (html && step && isNewest) showCorrection(step, html);
    else if (!place) notify(save.finishes || html ? error : `Not saved: ${error}`);
    else if (!unsent().some((later) => places[later.place] === place)) showError(place, error, !save.finishes);
    if (!place && !html && !save.finishes) refusal = error;
    if (save.body.action && !step) all("[data-post][aria-pressed]").forEach((button) => (button.ariaPressed = false));
    const undo = undone.findIndex((each) => each.id === save.id);
    if (undo >= 0) undone.splice(undo, 1)[0].states.forEach(paint);
  }

  // A submission that waits behind a refused save would move on without it.
  function holdBack(refused) {
    for (const key of waiting()) {
      const save = JSON.parse(localStorage[key]);
      if (save.page !== refused.page || save.body.action !== "submit") continue;
      localStorage.removeItem(key);
      notify("Not submitted, because a change was not saved.");
    }
  }

  function showError(place, error, isUnsaved) {
    one(".error", place).textContent = error[0].toUpperCase() + error.slice(1);
    place.toggleAttribute("data-unsaved", isUnsaved);
  }

  function statusText(count) {
    if (count && retryCause) return `${count} not saved yet: ${retryCause}`;
    if (one("[data-unsaved]")) return "Not saved: fix the marked field";
    if (count) return "Saving";
    if (refusal) return "Your last change was refused";
    if (one("[data-post][aria-pressed]") && !one("[data-post][aria-pressed=true]")) return "Nothing is chosen yet";
    return drafts().length ? "A correction is not saved yet" : "Saved";
  }

  function showStatus() {
    const count = waiting().length;
    const status = one("#saved");
    const done = steps.filter((step) => step.dataset.label).length;
    status.textContent = statusText(count) + (steps.length ? ` · ${done} of ${steps.length} steps labelled` : "");
    status.classList.toggle("error", Boolean((count && retryCause) || one("[data-unsaved]") || refusal));
  }

  function change(fields, more, delay) {
    paint(fields);
    return enqueue({ url: saveUrl, body: { change: JSON.stringify(fields) }, fields, ...more }, delay);
  }

  // Rendering

  function paint({ message_index: index, label, first_mistake: isFirst, scores, batch_id: batch, ...whole }) {
    const step = stepAt(index);
    if (step) {
      if (isFirst) steps.forEach((each) => (each.dataset.first = ""));
      Object.assign(step.dataset, { label: label ?? "", first: isFirst ? "1" : "" });
      steps.forEach(paintStep);
    }
    const values = { ...whole };
    for (const name in scores) values[`scores.${name}`] = scores[name];
    for (const place of places.filter((each) => each.dataset.name in values && each.dataset.batch == batch)) {
      const value = values[place.dataset.name];
      one(".error", place).textContent = "";
      place.removeAttribute("data-unsaved");
      all("button", place).forEach((button) => (button.ariaPressed = button.value === JSON.stringify(value)));
      const input = one("input, textarea", place);
      if (input?.type === "checkbox") input.checked = value;
      else if (input && input !== document.activeElement) input.value = value ?? "";
    }
  }

  // What the server holds replaces the page's guess, unless a later save is about to change it.
  function showStored({ outcome, html, ...state }) {
    const step = stepAt(state.message_index);
    if (!step) return;
    paint(state);
    paintUnsent();
    one(".annotate-outcome", step).textContent = outcome;
    step.storedCorrection = html;
    if (!one(".annotate-correction form", step)) closeCorrection(step);
  }

  const paintUnsent = () => unsent().flatMap((save) => save.states ?? save.fields ?? []).forEach(paint);

  function paintStep(step) {
    const { label, first, index } = step.dataset;
    const badge = one(".annotate-label", step);
    badge.textContent = label + (first ? " · first mistake" : "");
    badge.className = `annotate-label badge ${label}`;
    one(`a[href="#step-${index}"]`).dataset.label = label;
  }

  // Steps

  const bar = one("#step-bar");
  const undone = [];
  const stateOf = ({ dataset }) => ({ message_index: +dataset.index, label: dataset.label || null, first_mistake: Boolean(dataset.first) });
  let current;

  function select(step) {
    if (!step) return;
    current = step;
    steps.forEach((each) => each.classList.toggle("selected", each === step));
    all(".annotate-outline a").forEach((link) => (link.ariaCurrent = link.hash === `#${step.id}` ? "step" : null));
    const focused = bar.contains(document.activeElement) && document.activeElement;
    step.append(bar);
    if (focused) focused.focus();
    one("[aria-current=step]").scrollIntoView({ block: "nearest" });
    step.scrollIntoView({ block: "nearest" });
    history.replaceState(null, "", `#${step.id}`);
  }

  const move = (by) => select(steps[steps.indexOf(current) + by]);

  function label(value, isFirst = false) {
    const displaced = isFirst ? steps.filter((step) => step.dataset.first && step !== current) : [];
    const states = [current, ...displaced].map(stateOf);
    one(".annotate-outcome", current).textContent = "";
    undone.push({ states, id: change({ message_index: +current.dataset.index, label: value, first_mistake: isFirst }) });
  }

  // The label changes only once the server has taken the correction.
  function saveCorrection(step, save) {
    undone.push({ states: [stateOf(step)], id: enqueue({ url: urlOf(step), index: step.dataset.index, ...save }) });
  }

  // Corrections. What is typed is kept as a draft until it is saved or cancelled.

  const draftKey = (url) => `sayso-draft:${rater}:${url}`;
  const urlOf = (step) => step.dataset.url + query;
  const typedIn = (form) => `${new URLSearchParams(new FormData(form))}`;

  const draftOf = (step) => localStorage[draftKey(urlOf(step))];
  const drafts = () => steps.filter((step) => draftOf(step) && !unsent().some((save) => save.typed === draftOf(step)));

  function closeCorrection(step) {
    one(".annotate-correction", step).innerHTML = step.storedCorrection;
  }

  function showCorrection(step, html) {
    one(".annotate-correction", step).innerHTML = html;
    if (step === current) select(step);
    one("[aria-invalid=true]", step)?.focus();
  }

  async function openCorrection(step) {
    const draft = draftOf(step);
    try {
      const { html } = await (await post(urlOf(step), draft)).json();
      if (html === undefined) throw new Error();
      if (draftOf(step) === draft) showCorrection(step, html);
      else if (draftOf(step)) await openCorrection(step); // More was typed meanwhile.
    } catch {
      notify("The form could not be loaded. What you typed is kept.");
    }
  }

  const actions = {
    good: () => (label("good"), move(1)),
    neutral: () => (label("neutral"), move(1)),
    bad: () => (label("bad", Boolean(current.dataset.first)), move(1)),
    first: () => label("bad", !current.dataset.first),
    next: () => move(1),
    previous: () => move(-1),
    undo() {
      if (!undone.length) return;
      const { id, states } = undone.pop();
      states.forEach(paint);
      enqueue({ url: saveUrl, body: { undo: id }, states });
      select(stepAt(states[0].message_index));
    },
    async correct() {
      const step = current;
      await openCorrection(step);
      (one("[data-fields] :is(input:not([type=hidden]), textarea)", step) ?? one("textarea", step))?.focus();
    },
    cancel() {
      localStorage.removeItem(draftKey(urlOf(current)));
      closeCorrection(current);
      showStatus();
    },
    remove: () => unsent().some((save) => save.url === urlOf(current)) || saveCorrection(current, { body: { action: "remove" } }),
  };

  function answer(place, value, delay) {
    const [, score] = place.dataset.name.match(/^scores\.(.*)/s) ?? [];
    const fields = score ? { scores: { [score]: value }, batch_id: +place.dataset.batch } : { [place.dataset.name]: value };
    dropUnsent(place);
    change(fields, { place: places.indexOf(place) }, delay);
  }

  // While one types, each save replaces the one before it.
  function dropUnsent(place) {
    unsent().filter((save) => places[save.place] === place).forEach((save) => localStorage.removeItem(prefix + save.id));
  }

  let wasWarned;

  function isReadyToSubmit() {
    const unsaved = one("[data-unsaved] :is(input, textarea, button)");
    const hasAnswers = one("[data-batch] :is([aria-pressed=true], :checked)") || all("[data-batch] textarea").some((box) => box.value);
    const hasOnlyAnswers = steps.length && !steps.some((step) => step.dataset.label) && hasAnswers;
    if (drafts().length) {
      select(drafts()[0]);
      notify("Save or cancel this correction first.");
    } else if (unsaved) {
      unsaved.focus();
      notify("Not submitted: fix or clear the marked field first.");
    } else if (hasOnlyAnswers && !wasWarned && !unsent().some((save) => save.typed)) {
      wasWarned = notify("No step has a label. Label the steps, or submit again to send only the rubric.");
    } else return true;
    return false;
  }

  on("click", (event) => {
    const { target } = event;
    const button = target.closest("button");
    const link = target.closest(".annotate-outline a");
    const step = link ? one(link.hash) : target.closest(".annotate-step[data-index]");
    if (link) event.preventDefault();
    if (step && step !== current) select(step);
    if (!button) return;
    const place = button.closest("[data-name]");
    if (button.dataset.do) actions[button.dataset.do]();
    else if (place) answer(place, button.ariaPressed === "true" ? null : JSON.parse(button.value));
    else if (button.dataset.post && (button.value !== "submit" || isReadyToSubmit())) {
      const finishes = "finishes" in button.dataset;
      if (finishes && unsent().some((save) => save.finishes)) return;
      all("[data-post][aria-pressed]").forEach((each) => (each.ariaPressed = each === button));
      enqueue({ url: button.dataset.post, body: { action: button.value }, finishes });
    }
  });

  on("input", ({ target }) => {
    const place = target.closest("[data-name]");
    const form = target.closest(".annotate-correction form");
    if (target.type === "checkbox" && place) answer(place, target.checked);
    else if (place && target.validity.badInput) {
      dropUnsent(place);
      showError(place, "Must be a number.", true);
    } else if (place) answer(place, target.value === "" ? null : target.type === "number" ? +target.value : target.value, 1200);
    const step = form?.closest(".annotate-step");
    if (form) localStorage[draftKey(urlOf(step))] = typedIn(form);
    if (form && target.name === "tool") openCorrection(step).then(() => document.getElementById(target.id)?.focus());
    showStatus();
  });

  on("focusout", ({ target }) => target.closest("[data-name]") && flush());

  on("submit", (event) => {
    if (!event.target.closest(".annotate-correction")) return;
    event.preventDefault();
    document.activeElement.blur();
    const step = event.target.closest(".annotate-step");
    const typed = (localStorage[draftKey(urlOf(step))] = typedIn(event.target));
    if (!unsent().some((save) => save.typed === typed)) saveCorrection(step, { body: `${typed}&action=save`, typed });
  });

  // Start: render the stored state, then the unsent saves.

  for (const step of steps) {
    step.storedCorrection = one(".annotate-correction", step).innerHTML;
    paintStep(step);
  }
  JSON.parse(sheet.dataset.whole ?? "[]").forEach(paint);
  paintUnsent();
  select(steps.find((step) => `#${step.id}` === location.hash) ?? stepAt(sheet.dataset.start));
  drafts().forEach((step) => openCorrection(step));
  addEventListener("online", flush);
  addEventListener("pagehide", sendBeforeLeaving);
  on("visibilitychange", () => document.hidden && sendBeforeLeaving());
  flush();
})();
