// The event log.

import { about, eventKinds } from "../api/calls.js";
import { dropDown } from "../parts/controls.js";
import { fill, html } from "../parts/dom.js";
import { words } from "../parts/format.js";
import { panel, tabPage } from "../parts/widgets.js";
import { eventList } from "./list.js";

const MOST_EVENTS = 500;

/** @returns {import("../view.js").Page} */
export function eventsPage() {
  /** @type {string[] | undefined} */
  let kinds;
  const [kind, list] = [dropDown("kind", "Kind"), html("div")];
  return {
    title: "Events",
    element: tabPage("Events", panel("Events", kind.element, list)),
    async load(view, signal) {
      kinds ??= await eventKinds(signal);
      const chosen = kinds.find((name) => name === view.kind) ?? "";
      kind.offer(["", ...kinds], chosen, (name) => words(name || "all"));
      fill(
        list,
        eventList(await about({ filter: view.where }, signal).events(MOST_EVENTS, chosen)),
      );
    },
  };
}
