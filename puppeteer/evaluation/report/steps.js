// The page is whole without this. It only hides and shows, and never writes anyone's text.
const movers = new Map();
let active = document.querySelector(".episode[open]"); // the episode that the arrow keys step through

for (const episode of document.querySelectorAll(".episode")) {
  const steps = [...episode.querySelector(".steps").children];
  const controls = episode.querySelector(".controls");
  const [back, next, all] = controls.querySelectorAll("button");
  let at = 0;

  // Earlier steps fold to their headings.
  const show = (step, whole = false) => {
    at = Math.max(0, Math.min(step, steps.length - 1));
    steps.forEach((item, index) => {
      item.classList.toggle("ahead", index > at);
      item.classList.toggle("past", index < at && !whole);
      item.setAttribute("aria-current", index === at && "step");
    });
    // Unlike `disabled`, this keeps the focus.
    back.setAttribute("aria-disabled", at === 0);
    next.setAttribute("aria-disabled", at === steps.length - 1);
    controls.querySelector("output").value = `Step ${at + 1} of ${steps.length}`;
  };
  const move = (by) => {
    show(at + by);
    steps[at].scrollIntoView({ block: "nearest" });
  };

  back.onclick = () => move(-1);
  next.onclick = () => move(1);
  all.onclick = () => show(steps.length, true);
  for (const kind of ["click", "focusin"]) episode.addEventListener(kind, () => (active = episode));
  movers.set(episode, move);
  controls.hidden = false;
  show(0);
}

// A click on text leaves the focus on the page, so the page listens. An episode that is out of sight stays as it is.
document.onkeydown = (event) => {
  const by = { ArrowLeft: -1, ArrowRight: 1 }[event.key];
  if (!by || event.altKey || event.metaKey || event.ctrlKey || event.shiftKey) return;
  const episode = [active, ...movers.keys()].find((one) => {
    const box = one?.open && one.getBoundingClientRect();
    return box && box.bottom > 0 && box.top < innerHeight;
  });
  if (episode) {
    event.preventDefault();
    movers.get(episode)(by);
  }
};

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
