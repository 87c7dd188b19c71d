// What a job or a user has used, in figures.

import { amount, energy, quantity } from "../parts/format.js";
import { total } from "../parts/widgets.js";

/**
 * @param {Partial<import("../api/records.js").Usage> | undefined} usage
 * @param {string} when
 */
export function usageTotals(usage, when) {
  const {
    gpu_hours: hours,
    idle_hours: idle,
    sm_active: active,
    util,
    energy_kwh: kwh,
  } = usage ?? {};
  const idleShare = hours && typeof idle === "number" ? (100 * idle) / hours : null;
  return [
    total("GPU-hours", amount(hours), when),
    total(
      "Utilisation",
      quantity(util, "%"),
      typeof active === "number"
        ? `${quantity(active, "%")} of the SMs worked`
        : "SM activity is unknown",
    ),
    total(
      "Idle GPU-hours",
      amount(idle),
      idleShare === null ? "not measured" : `${quantity(idleShare, "%")} of the time held`,
    ),
    total("Energy", energy(kwh), "of the GPUs alone"),
  ];
}
