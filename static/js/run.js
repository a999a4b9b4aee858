// Reading a run: folds, moving among steps, following new output, and the replay's slider.
"use strict";

const runPage = (() => {
  const { all, byId, on } = sayso;
  const scroller = byId("run-scroll");
  const followButton = byId("run-follow");
  let follows = "follows" in scroller.dataset;
  let current = null;

  htmx.config.morphIgnore.push("open", "aria-current"); // The user sets these, so an update must keep them.

  // Folds load when opened, and again, at most twice a second, when their block changes.

  function load(fold) {
    if (!fold?.closest("details").open || fold.isDue) return;
    fold.isDue = true;
    setTimeout(() => {
      fold.isDue = false;
      if (fold.isConnected) htmx.ajax("GET", fold.dataset.url, { source: fold, target: fold, swap: "innerHTML" });
    }, fold.firstChild ? 500 : 0);
  }

  const ownFold = (step) => step.querySelector(":scope > details > [data-url], :scope > .run-card > details > [data-url]");
  document.addEventListener("toggle", ({ target }) => load(target.querySelector(":scope > [data-url]")), true);

  // Following: until the reader scrolls up, or works in the transcript.

  const isAtEnd = () => scroller.scrollHeight - scroller.scrollTop - scroller.clientHeight < 24;

  function follow(value) {
    follows = value;
    if (followButton) followButton.hidden = follows || isAtEnd() || !byId("run-state").matches(".running, .queued");
    if (follows) scroller.scrollTop = scroller.scrollHeight;
  }

  let lastTop = 0;
  scroller.addEventListener("scroll", () => {
    const wentUp = scroller.scrollTop < lastTop;
    lastTop = scroller.scrollTop;
    if (isAtEnd() ? !wentUp && !byId("slot-later").textContent.trim() : wentUp) follow(isAtEnd());
  });
  scroller.addEventListener("click", ({ target }) => target.closest("summary") && follow(false));
  scroller.addEventListener("input", () => follow(false));
  new ResizeObserver(() => follow(follows)).observe(byId("run-content"));
  followButton?.addEventListener("click", () => follow(true));

  // The current step

  function select(step, block = "nearest") {
    all(".run [aria-current]").forEach((each) => each.removeAttribute("aria-current"));
    current = step;
    step.setAttribute("aria-current", "step");
    const line = byId(`o${step.id}`);
    line?.setAttribute("aria-current", "step");
    line?.scrollIntoView({ block: "nearest" });
    follow(false);
    step.scrollIntoView({ block: step.offsetHeight > scroller.clientHeight ? "start" : block });
  }

  function neighbour(selector, direction) {
    const steps = all(".run-step", scroller);
    if (direction < 0) steps.reverse();
    return steps.slice(steps.indexOf(current) + 1).find((step) => step.matches(selector));
  }

  function unfold(open) {
    const details = current?.querySelector(":scope > details, :scope > .run-card > details");
    if (details) details.open = open ?? !details.open;
  }

  on("click", (event) => {
    const control = event.target.closest("[data-to], [data-move], [data-jump], #run-unfold, #run-copy");
    if (!control || event.ctrlKey || event.metaKey || event.shiftKey) return;
    const { to, move, jump } = control.dataset;
    const isWhole = !document.querySelector(".run-pager");
    const step = to ? byId(to) : move ? neighbour("*", move) : jump && (neighbour(jump, 1) ?? (isWhole && scroller.querySelector(jump)));
    if (jump && !step && !isWhole) {
      control.search = `${control.search.split("&")[0]}&from=${document.querySelector("[data-stop]")?.dataset.stop ?? 0}`;
      return;
    }
    if (to && !step) return;
    event.preventDefault();
    if (step) select(step, move ? "nearest" : "center");
    else if (jump === ".run-fault" && byId("run-failed-call")) byId("run-failed-call").click();
    else if (jump) sayso.notify("There is none in this run.", "good");
    if (to && byId("run-socket") && control.pathname === location.pathname) history.replaceState(null, "", control.href);
    if (control.id === "run-unfold") unfold();
    if (control.id === "run-copy") copy(control.href);
  });

  async function copy(url) {
    try {
      const response = await fetch(url, { redirect: "error" });
      if (!response.ok) throw new Error(response.statusText);
      await navigator.clipboard.writeText(await response.text());
      sayso.notify("Copied as Markdown.", "good");
    } catch {
      location.href = url; // There is no clipboard over plain HTTP.
    }
  }

  const focus = byId(scroller.dataset.focus);
  if (focus) {
    select(focus, "center");
    unfold(true);
  } else if (location.hash === "#slot-ending") follow(true);

  // Replay

  const replay = byId("run-replay");
  let playing = 0;
  if (replay) htmx.config.morphSkip = ""; // A live page fills each step's inside itself; here it comes with the step.

  function nudge(by) {
    replay.elements.at.value = Number(replay.elements.at.value) + by;
    replay.requestSubmit();
  }

  function play(value) {
    const { at } = replay.elements;
    clearInterval(playing);
    if (value && at.value === at.max) at.value = 0;
    playing = value && setInterval(() => (at.value === at.max ? play(false) : nudge(Math.ceil(at.max / 200))), 200);
    byId("run-play").setAttribute("aria-pressed", value);
  }

  replay?.addEventListener("click", ({ target }) => {
    if (target.closest("#run-play")) play(!playing);
    if (target.dataset.nudge) nudge(Number(target.dataset.nudge));
  });
  replay?.addEventListener("htmx:after:swap", () => all("[data-url]", scroller).forEach(load));

  return { follow, isFollowing: () => follows, changed: (step) => load(ownFold(step)) };
})();
