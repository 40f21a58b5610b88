// The page is whole without this. It only hides and shows, and never writes anyone's text.
for (const episode of document.querySelectorAll(".episode")) {
  const steps = [...episode.querySelector(".steps").children];
  const controls = episode.querySelector(".controls");
  const [back, next, all] = controls.querySelectorAll("button");
  let at = 0;

  // Earlier steps fold to one line, so that the newest stays near the buttons.
  const show = (step, whole = false) => {
    at = Math.max(0, Math.min(step, steps.length - 1));
    steps.forEach((item, index) => {
      item.classList.toggle("ahead", index > at);
      item.classList.toggle("past", index < at && !whole);
    });
    // Unlike `disabled`, this keeps the focus, and with it the arrow keys.
    back.setAttribute("aria-disabled", at === 0);
    next.setAttribute("aria-disabled", at === steps.length - 1);
    controls.querySelector("output").value = `Step ${at + 1} of ${steps.length}`;
  };

  back.onclick = () => show(at - 1);
  next.onclick = () => show(at + 1);
  all.onclick = () => show(steps.length, true);
  episode.onkeydown = (event) => {
    const move = { ArrowLeft: -1, ArrowRight: 1 }[event.key];
    if (move && !event.altKey && !event.metaKey) show(at + move);
  };
  controls.hidden = false;
  show(0);
}

for (const filters of document.querySelectorAll(".filters")) {
  filters.hidden = false;
  for (const button of filters.children) {
    button.onclick = () => {
      const kind = button.dataset.show;
      for (const other of filters.children) other.setAttribute("aria-pressed", other === button);
      for (const episode of document.querySelectorAll(".episode")) {
        episode.hidden = kind !== "all" && !episode.classList.contains(kind);
      }
    };
  }
}
