// Typed fields: adding and removing items, and showing what changed.
"use strict";

sayso.fields = (() => {
  const { all, on, make } = sayso;
  const child = (parent, selector) => parent.querySelector(`:scope > ${selector}`);
  const report = (element) => element.dispatchEvent(new Event("input", { bubbles: true }));

  function add(list, key = `n${Math.random().toString(36).slice(2, 12)}`) {
    const blank = child(list, "template");
    const name = list.dataset.items;
    blank.insertAdjacentHTML("beforebegin", blank.innerHTML.replaceAll(`${name}.NEW`, `${name}.${key}`));
    const item = blank.previousElementSibling;
    item.dataset.item = child(item, "input").value = key;
    return item;
  }

  function showChange(input) {
    const field = input.closest(".fields-field");
    if (input.matches(".fields-state")) field.dataset.state = input.value;
    if (!("was" in input.dataset)) return;
    child(input.parentNode, ".fields-change")?.remove();
    if (input.value === input.dataset.was) return;
    const labelOf = (value) => input.options?.[value]?.text ?? value;
    const change = make("span", { className: "fields-change mono" });
    if (input.matches("textarea")) change.append(make("ins", { textContent: "changed" }));
    else change.append(make("del", { textContent: labelOf(input.dataset.was) }), " → ", make("ins", { textContent: labelOf(input.value) }));
    input.after(change);
  }

  on("input", ({ target }) => target.closest(".fields-field") && showChange(target));

  on("click", ({ target }) => {
    const list = target.closest("[data-items]");
    if (target.matches("[data-add]")) add(list).querySelector("input:not([type=hidden]), select, textarea")?.focus();
    else if (target.matches("[data-remove]")) {
      target.closest("[data-item]").remove();
      child(list, "[data-add]").focus();
    } else return;
    report(list);
  });

  // Puts back what `new FormData(form)` held. Hidden inputs are the server's, and stay as it sent them.
  function restore(form, entries) {
    const draft = new URLSearchParams(entries);
    const restoreList = (list) => {
      const keys = draft.getAll(`${list.dataset.items}-item`);
      all(":scope > [data-item]", list).forEach((item) => keys.includes(item.dataset.item) || item.remove());
      keys.forEach((key) => child(list, `[data-item="${key}"]`) || all("[data-items]", add(list, key)).forEach(restoreList));
    };
    all("[data-items]", form).forEach(restoreList);
    for (const input of all("input:not([type=hidden]), select, textarea", form)) {
      if (input.matches("[type=checkbox], [type=radio]")) input.checked = draft.getAll(input.name).includes(input.value);
      else if (draft.has(input.name)) input.value = draft.get(input.name);
      if (input.closest(".fields-field")) showChange(input);
    }
  }

  return { restore };
})();
