// The keyboard. A list of steps, kernels or passes is one stop for Tab, and the arrows move within it.

/** Attributes that let something other than a button be pressed, by mouse or keyboard. */
const pressable = (action, tabindex = 0) => ({
  tabindex,
  onclick: action,
  onkeydown(event) {
    if (event.key !== "Enter" && event.key !== " ") return;
    event.preventDefault();
    action(event);
  },
});

/** Mark an item of a list as the chosen one or not. Only the chosen one is a stop for Tab. */
function markChosen(element, isChosen) {
  element.classList.toggle("chosen", isChosen);
  for (const stop of [element, ...element.querySelectorAll("[tabindex]")]) stop.tabIndex = isChosen ? 0 : -1;
}

/** Let the arrows move the choice in `container`. `list()` gives its items and the chosen one. */
function steerByArrows(container, list, choose) {
  container.addEventListener("keydown", (event) => {
    const move = { ArrowDown: 1, ArrowUp: -1 }[event.key];
    if (!move || event.altKey || event.ctrlKey || event.metaKey) return;
    event.preventDefault();
    const [items, chosen] = list();
    const next = items[items.indexOf(chosen) + move];
    if (next) choose(next);
    container.querySelector(".chosen")?.focus({ preventScroll: true });
  });
}

/** Drawing replaces elements, so the focus passes to the new one that has the old one's id. */
function keepingFocus(draw) {
  const focused = document.activeElement;
  draw();
  if (focused?.id && !focused.isConnected) $(focused.id)?.focus({ preventScroll: true });
}

/** Escape undoes one thing at a time: the list of matches, the search, and the widened panel. */
function escape(event) {
  if (!$("matches").hidden) {
    event.preventDefault(); // Or the browser would clear the field as well.
    closeMatches();
  } else if (event.target === $("search")) {
    $("search").value = "";
    [...document.querySelectorAll("main .chosen[tabindex]")].find((x) => x.checkVisibility())?.focus();
  } else if (state.isWide) update({ isWide: false });
}

addEventListener("keydown", (event) => {
  if (event.key === "Escape") escape(event);
  if (event.key !== "/" || event.target === $("search")) return;
  event.preventDefault();
  $("search").focus();
  $("search").select();
});
