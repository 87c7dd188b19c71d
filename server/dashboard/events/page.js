// The event log.

import { about, eventKinds } from "../api/calls.js";
import { fill, html } from "../parts/dom.js";
import { filterBox } from "../parts/filter.js";
import { words } from "../parts/format.js";
import { panel } from "../parts/widgets.js";
import { changeView } from "../view.js";
import { eventList } from "./list.js";

const MOST_EVENTS = 500;

/** @returns {import("../view.js").Page} */
export function eventsPage() {
  /** @type {string[]} */
  let kinds = [];
  const kind = html("select", { "aria-label": "Kind" }, html("option", { value: "" }, "All kinds"));
  kind.addEventListener("change", () => changeView({ kind: kind.value }));
  const list = html("div");
  const results = panel("Events", kind, list);
  const filter = filterBox(results);
  /** @param {import("../view.js").View} view */
  const chooseKind = (view) => {
    kind.value = kinds.find((name) => name === view.kind) ?? "";
  };
  return {
    title: "Events",
    element: html(
      "div",
      { class: "stack" },
      html("h1", { class: "unseen" }, "Events"),
      filter.element,
      results,
    ),
    adopt(view) {
      filter.adopt(view);
      chooseKind(view);
    },
    async load(view, signal) {
      if (kinds.length === 0) {
        kinds = await eventKinds(signal);
        kind.append(...kinds.map((value) => html("option", { value }, words(value))));
        chooseKind(view);
      }
      const asked = about({ filter: view.where }, signal).events(MOST_EVENTS, kind.value);
      const log = await filter.checked(asked);
      if (log) fill(list, eventList(log));
    },
  };
}
