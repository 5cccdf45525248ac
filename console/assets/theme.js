// Light or dark. This runs before the page is drawn, so that it does not flash.
"use strict";
(() => {
  const root = document.documentElement;
  root.classList.add("script");
  document.addEventListener("click", (event) => {
    if (!event.target.closest("#theme")) return;
    const system = matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light";
    root.dataset.theme = (root.dataset.theme || system) === "dark" ? "light" : "dark";
    localStorage.setItem("ackq-theme", root.dataset.theme === system ? "" : root.dataset.theme);
  });
  root.dataset.theme = localStorage.getItem("ackq-theme") ?? "";
})();
