// What the dashboard uses of proto/gpuinv/v1, under the same names. A test holds the two together.

import {
  double,
  enumeration,
  flag,
  later,
  many,
  mapped,
  message,
  one,
  optional,
  signed,
  text,
  whole,
} from "./wire.js";

export const Subject = enumeration(["nodes", "gpus", "ports"]);
export const Health = enumeration(["ok", "warning", "critical"]);
export const Muting = enumeration(["cordoned", "accepted", "cleared"]);
export const ValueType = enumeration(
  "flag number bytes text version host address time list records".split(" "),
);
export const EventKind = enumeration(
  `node_added node_stale node_fresh gpu_added gpu_missing gpu_returned gpu_moved gpu_replaced changed
  fault finding_opened finding_closed expected retired cordoned uncordoned lease_acquired
  lease_ended rule_changed diag`.split(/\s+/),
);

/** @type {import("./wire.js").Type<unknown>} Whichever kind a Value is, and null if unknown. */
const plain = mapped(
  later(() => Value),
  (kinds) => /** @type {unknown} */ (Object.values(kinds)[0] ?? null),
);
export const Values = message({ values: many(1, plain) });
export const Record = message({ names: many(1, text), values: many(2, plain) });
const list = mapped(Values, ({ values }) => values);
const record = mapped(Record, ({ names, values }) =>
  Object.fromEntries(names.map((name, at) => [name, values[at]])),
);
export const Value = message({
  flag: optional(1, flag),
  integer: optional(2, signed),
  real: optional(3, double),
  text: optional(4, text),
  time_ms: optional(
    5,
    mapped(whole, (ms) => new Date(ms)),
  ),
  list: optional(6, list),
  record: optional(7, record),
});
export const Column = message({ name: one(1, text), type: one(2, ValueType), unit: one(3, text) });
export const TablePart = message({ columns: many(1, Column), rows: many(2, list) });

export const Selection = message({ targets: many(1, text), filter: optional(2, text) });
export const QueryRequest = message({
  subject: one(1, Subject),
  selection: one(2, Selection),
  columns: many(3, text),
});
export const QueryResponse = message({ table: optional(2, TablePart) });

export const Attachment = message({
  path: many(1, text),
  numa: optional(2, whole),
  sockets: many(3, whole),
});
export const NetworkCard = message({
  pci: one(1, text),
  name: optional(2, text),
  attachment: optional(3, Attachment),
});
export const NodeFacts = message({ network_cards: many(14, NetworkCard) });
export const Node = message({ facts: optional(2, NodeFacts) });
export const ListNodesRequest = message({ selection: one(1, Selection) });
export const ListNodesResponse = message({ nodes: many(2, Node) });

export const Finding = message({
  node: one(1, text),
  pci: optional(2, text),
  card_id: optional(3, whole),
  rule: one(4, text),
  severity: one(5, Health),
  since_ms: one(6, whole),
  summary: one(7, text),
  evidence: one(8, text),
  action: one(9, text),
  muting: one(10, Muting),
});
export const ListFindingsRequest = message({
  selection: one(1, Selection),
  include_muted: one(3, flag),
});
export const ListFindingsResponse = message({ findings: many(2, Finding) });

export const Event = message({
  time_ms: one(2, whole),
  kind: one(3, EventKind),
  node: one(4, text),
  pci: optional(5, text),
  card_id: optional(6, whole),
  uuid: optional(7, text),
  summary: one(12, text),
  author: optional(13, text),
  finding: optional(14, Finding),
});
export const ListEventsRequest = message({
  selection: one(1, Selection),
  kinds: many(4, EventKind),
  limit: optional(5, whole),
});
export const ListEventsResponse = message({ events: many(2, Event), truncated: one(3, flag) });

export const GpuFacts = message({
  uuid: optional(3, text),
  serial: optional(4, text),
  model: optional(6, text),
});
export const Stay = message({
  node: one(1, text),
  slot: one(2, text),
  since_ms: one(3, whole),
  until_ms: optional(4, whole),
});
export const Card = message({
  id: one(1, whole),
  facts: optional(2, GpuFacts),
  stays: many(3, Stay),
  retired: one(4, flag),
  ecc_corrected_lifetime: optional(5, whole),
  ecc_uncorrected_lifetime: optional(6, whole),
});
export const ListCardsRequest = message({ selection: one(1, Selection) });
export const ListCardsResponse = message({ cards: many(1, Card) });

export const ListSamplesRequest = message({
  selection: one(1, Selection),
  since_ms: one(2, whole),
  step_ms: optional(4, whole),
});
export const ListSamplesResponse = message({ table: optional(1, TablePart) });
