// Making and updating elements.
// Text reaches the document only as text nodes, so a region's name cannot become markup.
"use strict";

const byId = (id) => document.getElementById(id);

/** Children that are false, null or empty are left out. */
function element(tag, className, ...children) {
  const node = document.createElement(tag);
  if (className) node.className = className;
  node.append(...children.filter(Boolean));
  return node;
}

function button(words, action, className = "") {
  return Object.assign(element("button", className, words), { type: "button", onclick: action });
}

const tag = (words, kind = "") => element("span", `tag ${kind}`, words);
const fact = (term, value) => element("div", "", element("dt", "", term), element("dd", "", value));

function stateBadge({ state, online = true }) {
  if (!online) return element("span", "state offline", "offline");
  if (state === null) return element("span", "state undecided", "undecided");
  return element("span", state === "idle" ? "state" : "state on", state);
}

/** Set an element's text, and hide it if there is none. */
function say(id, text) {
  byId(id).hidden = !text;
  if (byId(id).textContent !== text) byId(id).textContent = text;
}

/** Replace the children only if they differ, so that focus and selected text survive an update. */
function fill(parent, ...children) {
  const fresh = element("div", "", ...children);
  if (fresh.innerHTML !== parent.innerHTML) parent.replaceChildren(...fresh.childNodes);
}

const HOLD = 3000; // milliseconds for which rows stay put after the pointer has moved over them
let lastMove = 0;
addEventListener("pointermove", () => (lastMove = Date.now()));

/**
 * Make a list match `rows`, each {key, href, current, cells}. Links are kept from one update to
 * the next, and stay put under the pointer or the focus, so that a click lands where it was aimed.
 */
function fillList(list, rows) {
  const before = new Map([...list.children].map((item) => [item.dataset.key, item]));
  const pointed = list.matches(":hover") && Date.now() - lastMove < HOLD;
  const held = pointed || list.querySelector(":focus-visible");
  rows.forEach(({ key, href, current, cells }, index) => {
    const item = before.get(key) ?? element("li", "", element("a", "row"));
    before.delete(key);
    item.dataset.key = key;
    const link = item.firstChild;
    link.href = href;
    link.setAttribute("aria-current", Boolean(current));
    fill(link, ...cells);
    if (held) {
      if (!item.parentNode) list.append(item);
    } else if (list.children[index] !== item) {
      list.insertBefore(item, list.children[index]);
    }
  });
  for (const item of before.values()) item.remove();
}

/** A choice of one among `tabs`, each [value, words, count]. */
function fillTabs(group, tabs, chosen, choose) {
  const values = tabs.map(([value]) => value).join();
  if (group.dataset.values !== values) {
    group.dataset.values = values;
    group.replaceChildren(...tabs.map(([value]) => button("", () => choose(value))));
  }
  tabs.forEach(([value, words, count], index) => {
    const tab = group.children[index];
    tab.setAttribute("aria-pressed", value === chosen);
    fill(tab, words, count !== undefined && element("b", "", ` ${whole(count)}`));
  });
}
