// Highlights the search terms in the target message, and scrolls the best match into view.

import { isRestored } from "./view_state.js";

function findRanges(words, root) {
  const pattern = new RegExp(words.map((word) => word.replace(/[$()*+.?[\\\]^{|}]/g, "\\$&")).join("|"), "gi");
  const ranges = [];
  const walker = document.createTreeWalker(root, NodeFilter.SHOW_TEXT);
  while (walker.nextNode()) {
    const node = walker.currentNode;
    for (const { 0: text, index } of node.data.matchAll(pattern)) {
      const range = new Range();
      range.setStart(node, index);
      range.setEnd(node, index + text.length);
      ranges.push(range);
    }
  }
  return ranges;
}

// Centre `range` in its scrollable output block, and then bring it into the viewport.
function scrollToRange(range) {
  const block = range.startContainer.parentElement.closest("pre");
  if (block) {
    const [match, box] = [range.getBoundingClientRect(), block.getBoundingClientRect()];
    block.scrollBy(match.right > box.right ? match.left - box.left - box.width / 3 : 0, match.top - box.top - box.height / 2);
  }
  const { top, bottom } = range.getBoundingClientRect();
  if (top < 0 || bottom > innerHeight) scrollBy(0, top - innerHeight / 2);
}

// The longest term is the most specific, so it is matched and shown first.
const compareByLength = (a, b) => b.toString().length - a.toString().length;
const targetMessage = document.querySelector(".target");
const parameters = new URLSearchParams(location.search);
const words = parameters.getAll(parameters.get("find") ? "find" : "mark").filter(Boolean).sort(compareByLength);
if (targetMessage) {
  const ranges = words.length ? findRanges(words, targetMessage.querySelector(":scope > div")) : [];
  CSS.highlights?.set("match", new Highlight(...ranges));
  const [bestRange] = ranges.toSorted(compareByLength);
  if (!isRestored) {
    addEventListener("load", () => {
      // Signing in drops the URL's fragment.
      if (!location.hash) targetMessage.scrollIntoView();
      if (bestRange) scrollToRange(bestRange);
    });
  }
}
