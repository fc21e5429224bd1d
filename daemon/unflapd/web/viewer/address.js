// What is shown is named in the address, so that it can be reloaded and shared.
"use strict";

const address = {
  hash: location.hash,
  get: (key) => new URLSearchParams(address.hash.slice(1)).get(key) ?? "",

  with(changes) {
    const parameters = new URLSearchParams(address.hash.slice(1));
    for (const [key, value] of Object.entries(changes)) parameters.set(key, value);
    const filled = [...parameters].filter(([, value]) => value !== "");
    return `#${new URLSearchParams(filled)}`;
  },

  /**
   * Without a step in the browser's history.
   * A gesture makes more changes than browsers take, so it gives a `delay`.
   */
  set(changes, delay = 0) {
    const write = () => history.replaceState(null, "", address.hash);
    address.hash = address.with(changes);
    clearTimeout(address.timer);
    if (delay) address.timer = setTimeout(write, delay);
    else write();
    dispatchEvent(new Event("hashchange"));
  },
};
addEventListener("hashchange", ({ isTrusted }) => {
  if (isTrusted) address.hash = location.hash; // not for the event that `set` sends
});

const regionLink = (region, more) => address.with({ region, span: "", end: "", pick: "", ...more });
