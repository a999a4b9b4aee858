// Downloads and snapshots take the filters and masks that are on screen, even before the preview has caught up.
(() => {
  const form = document.getElementById("export");

  function follow() {
    const names = [...form.elements].map(({ name }) => name);
    for (const element of document.querySelectorAll("[data-exports]")) {
      const attribute = element.matches("form") ? "action" : "href";
      const url = new URL(element.getAttribute(attribute), location.href);
      names.forEach((name) => url.searchParams.delete(name));
      for (const [name, value] of new FormData(form)) if (value) url.searchParams.append(name, value);
      element.setAttribute(attribute, url.pathname + url.search + url.hash);
    }
  }

  // A preview that was asked for earlier may bring older addresses, so they are also set just before use.
  for (const type of ["input", "pointerdown", "click", "submit"]) document.addEventListener(type, follow, true);
})();
