// A page with data-live fetches itself again, and changes only what differs.
// So focus, typed text, ticks and the scroll position stay.
"use strict";
(() => {
  const slow = 2000, fast = 300, patience = 15000; // ms

  function copyAttributes(shown, fresh) {
    const isUsers = (name) => name === "open"; // the user has opened or closed it
    for (const name of shown.getAttributeNames()) {
      if (!isUsers(name) && !fresh.hasAttribute(name)) shown.removeAttribute(name);
    }
    for (const { name, value } of fresh.attributes) {
      if (!isUsers(name) && shown.getAttribute(name) !== value) shown.setAttribute(name, value);
    }
  }

  // A form's own "id" is hidden by a field of that name.
  const idOf = (node) => node.getAttribute?.("id") ?? "";

  // An element with an ID is never reused for another, so a tick cannot move to another letter.
  function update(shown, fresh) {
    if (shown.nodeType !== Node.ELEMENT_NODE) {
      if (shown.nodeValue !== fresh.nodeValue) shown.nodeValue = fresh.nodeValue;
      return;
    }
    copyAttributes(shown, fresh);
    const unused = Map.groupBy(shown.childNodes, (node) => node.nodeName + "#" + idOf(node));
    const children = [...fresh.childNodes].map((child) => {
      const same = unused.get(child.nodeName + "#" + idOf(child))?.shift();
      if (same) update(same, child);
      return same ?? child;
    });
    for (const nodes of unused.values()) nodes.forEach((node) => node.remove());
    children.forEach((child, i) => {
      if (shown.childNodes[i] !== child) shown.insertBefore(child, shown.childNodes[i] ?? null);
    });
  }

  async function refresh() {
    const url = new URL(document.body.dataset.live, location.origin + location.pathname); // fetch refuses one with a login
    const response = await fetch(url, { signal: AbortSignal.timeout(patience) });
    const page = new DOMParser().parseFromString(await response.text(), "text/html");
    if (!page.body.dataset.page) throw new Error("the answer is no page of the console");
    page.querySelectorAll("noscript").forEach((element) => element.remove());
    const focused = document.activeElement;
    update(document.body, page.body);
    document.title = page.title;
    if (focused?.isConnected && focused !== document.activeElement) focused.focus({ preventScroll: true });
    document.dispatchEvent(new Event("ackq:updated"));
  }

  async function run() {
    while (document.body.dataset.live) {
      await new Promise((resolve) => setTimeout(resolve, "fast" in document.body.dataset ? fast : slow));
      if (!document.hidden) await refresh().catch(() => (document.getElementById("offline").hidden = false));
    }
  }
  run();
})();
