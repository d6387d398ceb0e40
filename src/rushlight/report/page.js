// The filter. Everything else on the page works without a script.
const field = document.querySelector("nav input");
const rows = [...document.querySelectorAll(".step:not(.heading), tbody tr")];
const texts = rows.map((row) => `${row.title} ${row.textContent}`.toLowerCase());
const groups = [...document.querySelectorAll(".tree details, details.case")];
const MOST_OPENED = 500; // rows; with more matches than this, closed groups stay closed
let wereOpen = null;

field.hidden = false;
field.addEventListener("input", () => {
  const words = field.value.toLowerCase().split(/\s+/).filter(Boolean);
  const filtering = words.length > 0;
  wereOpen ??= groups.map((group) => group.open);
  rows.forEach((row, n) => (row.hidden = !words.every((word) => texts[n].includes(word))));
  const few = filtering && rows.filter((row) => !row.hidden).length <= MOST_OPENED;
  groups.forEach((group, n) => {
    group.hidden = filtering && !group.querySelector(".step:not([hidden], .heading)");
    group.open = few || wereOpen[n];
  });
  document.body.classList.toggle("filtering", few);
  if (!filtering) wereOpen = null;
});
