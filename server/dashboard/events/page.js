// The event log.

import { about } from "../api/calls.js";
import { EventKind } from "../api/messages.js";
import { fill, html } from "../parts/dom.js";
import { filterBox } from "../parts/filter.js";
import { words } from "../parts/format.js";
import { panel } from "../parts/widgets.js";
import { changeView } from "../view.js";
import { eventList } from "./list.js";

const MOST_EVENTS = 500;

/** @returns {import("../view.js").Page} */
export function eventsPage() {
  const kinds = EventKind.names.map((value) => html("option", { value }, words(value)));
  const kind = html(
    "select",
    { "aria-label": "Kind" },
    html("option", { value: "" }, "All kinds"),
    kinds,
  );
  kind.addEventListener("change", () => changeView({ kind: kind.value }));
  const list = html("div");
  const results = panel("Events", kind, list);
  const filter = filterBox(results);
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
      kind.value = EventKind.names.find((name) => name === view.kind) ?? "";
    },
    async load(view, signal) {
      const asked = about({ filter: view.where }, signal).events(
        MOST_EVENTS,
        kind.value ? [kind.value] : [],
      );
      const log = await filter.checked(asked);
      if (log) fill(list, eventList(log));
    },
  };
}
