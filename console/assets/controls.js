// Selecting rows, and keys. Every page also works without this.
"use strict";
(() => {
  const ticksOf = (form) => [...form.querySelectorAll("tbody input[type=checkbox]")];

  function countTicks() {
    for (const form of document.querySelectorAll("[data-selection]:has([data-count])")) {
      const ticks = ticksOf(form), count = ticks.filter((tick) => tick.checked).length;
      const all = form.querySelector("[data-all]");
      all.checked = count === ticks.length;
      all.indeterminate = count > 0 && !all.checked;
      form.querySelector("[data-count]").textContent = count;
    }
  }
  document.addEventListener("change", ({ target }) => {
    if (target.matches("[data-all]")) ticksOf(target.form).forEach((tick) => (tick.checked = target.checked));
    countTicks();
  });
  document.addEventListener("ackq:updated", countTicks);
  addEventListener("pageshow", countTicks);

  // Empty filters stay out of the URL, which people share.
  document.addEventListener("formdata", ({ target, formData }) => {
    if (!target.matches("[role=search]")) return;
    for (const [name, value] of [...formData]) {
      if (value === "") formData.delete(name);
    }
  });

  const currentRow = () => document.activeElement?.closest("[data-row]");

  function move(step) {
    const rows = [...document.querySelectorAll("[data-row]")].filter((row) => row.querySelector("a, input"));
    const row = rows[Math.max(rows.indexOf(currentRow()) + step, 0)];
    (row?.querySelector("a") ?? row?.querySelector("input"))?.focus();
  }

  const keys = new Map([
    ["/", () => document.querySelector("[data-search]")?.focus()],
    ["j", () => move(1)],
    ["k", () => move(-1)],
    ["x", () => currentRow()?.querySelector("input[type=checkbox]")?.click()],
  ]);
  document.addEventListener("keydown", (event) => {
    const typing = event.target.matches("input:not([type=checkbox]), textarea, select");
    if (typing || event.ctrlKey || event.metaKey || event.altKey || !keys.has(event.key)) return;
    event.preventDefault();
    keys.get(event.key)();
  });
})();
