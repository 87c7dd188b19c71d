// A node's InfiniBand and RoCE ports.

import { html } from "../parts/dom.js";
import { gpuName, number, quantity, shortPci, UNKNOWN, words } from "../parts/format.js";
import { icon, MARKS } from "../parts/marks.js";
import { standing } from "../parts/standing.js";
import { table } from "../parts/table.js";
import { empty, listed, panel, quiet } from "../parts/widgets.js";
import { gpuAddress } from "../view.js";

/** @import {Gpu, Port} from "../api/records.js" */

const ERRORS = [
  "symbol_errors",
  "error_recoveries",
  "receive_errors",
  "transmit_discards",
  "integrity_errors",
  "buffer_overruns",
  "ack_timeouts",
];

/**
 * @param {Port[]} ports
 * @param {Gpu[]} gpus
 * @param {boolean} stale
 */
export function portsPanel(ports, gpus, stale) {
  if (ports.length === 0)
    return panel("Network ports", null, empty("It has reported no InfiniBand or RoCE port."));
  /** @param {string} pci */
  const gpuLink = (pci) => {
    const gpu = gpus.find((gpu) => gpu.pci === pci);
    return gpu ? html("a", { href: gpuAddress(gpu) }, gpuName(gpu)) : shortPci(pci);
  };
  /** @type {import("../parts/table.js").Column<Port>[]} */
  const columns = [
    { label: "Port", cell: name },
    { label: "State", cell: (port) => state(port, stale) },
    { label: "Link", cell: (port) => port.link_layer ?? UNKNOWN },
    { label: "Nearest GPUs", cell: (port) => listed(port.gpus.map(gpuLink), 2) },
    { label: "Rate", style: "number", cell: rate },
    { label: "Flaps", style: "number", cell: (port) => quantity(port.flaps, "") },
    { label: "Errors", style: "text", cell: errors },
  ];
  const active = ports.filter((port) => port.state === "active").length;
  const tally = `${number(active)} of ${number(ports.length)} active${stale ? " when last seen" : ""}`;
  return panel("Network ports", quiet(tally), table(columns, ports, { key: name, style: "ports" }));
}

/** @param {Port} port */
const name = ({ device, port }) => `${device}/${port}`;

/** @type {(port: Port, stale: boolean) => import("../parts/dom.js").Child[]} */
function state({ state, health, physical_state: physical }, stale) {
  // A port that was never cabled is down and has no finding, which does not make it healthy.
  const stands =
    !stale && health === "ok" && state !== "active" ? "unknown" : standing({ health, stale });
  const remarks = [state !== "active" && physical, !stale && health !== "ok" && health].filter(
    Boolean,
  );
  return [
    icon(MARKS[stands]),
    words(state),
    remarks.length > 0 && quiet(` · ${remarks.join(" · ")}`),
  ];
}

/** @param {Port} port */
function rate({ state, rate, best_rate: best }) {
  if (state !== "active" || rate === null) return UNKNOWN;
  const text = `${number(rate, 1)} Gb/s`;
  return best !== null && rate < best
    ? [html("b", {}, text), quiet(` of ${number(best, 1)}`)]
    : text;
}

/** @param {Port} port */
function errors(port) {
  const known = ERRORS.filter((name) => port[name] !== null);
  const counts = known
    .filter((name) => port[name] > 0)
    .map((name) => `${number(port[name])} ${name.replaceAll("_", " ")}`);
  return known.length === 0 ? UNKNOWN : counts.join(", ") || quiet("0");
}
