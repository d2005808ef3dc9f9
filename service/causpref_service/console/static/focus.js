// When the control in use is removed, a browser drops the focus to the top of the page.

/** Hands it instead to the nearest part of the page that held that control and is still there. */
export function keepFocus(root) {
  let control = null;
  let holders = [];
  root.addEventListener("focusin", ({ target }) => {
    control = target;
    holders = [];
    for (let part = target; (part = part.parentElement?.closest("section, main"));) holders.push(part);
  });
  new MutationObserver(() => {
    if (!control || control.isConnected || document.activeElement !== document.body) return;
    const holder = holders.find((part) => part.isConnected) ?? root.querySelector("main");
    holder.tabIndex = -1;
    holder.focus({ preventScroll: true });
  }).observe(root, { childList: true, subtree: true });
}
