// A node's devices under their sockets and PCIe switches, each with its place from the top.

import { shortPci } from "../parts/format.js";

/** @import {NetworkCard, Gpu} from "../api/records.js" */
/**
 * @typedef {object} Branch
 * @property {string} title
 * @property {string} remark
 * @property {Branch[]} children
 * @property {number} y Of its middle.
 * @property {Gpu} [gpu]
 * @property {NetworkCard} [networkCard]
 */

export const [GPU_HEIGHT, NETWORK_CARD_HEIGHT] = [48, 22];
const [DEVICE_GAP, GROUP_GAP] = [4, 10];

/**
 * @param {Gpu[]} gpus
 * @param {NetworkCard[]} networkCards
 */
export function deviceTree(gpus, networkCards) {
  const root = branch("", "");
  for (const gpu of gpus) {
    parentAt(root, gpu).children.push({ ...branch("", ""), gpu });
  }
  for (const networkCard of networkCards) {
    parentAt(root, networkCard).children.push({ ...branch("", ""), networkCard });
  }
  root.children.sort((a, b) => a.title.localeCompare(b.title, "en", { numeric: true }));
  const height = place(root, 0);
  return { sockets: root.children, height };
}

/** @type {(title: string, remark: string) => Branch} */
const branch = (title, remark) => ({ title, remark, children: [], y: 0 });

/** @type {(root: Branch, device: Gpu | NetworkCard) => Branch} */
function parentAt(root, { pcie_path: pciePath, numa, sockets }) {
  const path = pciePath ?? [];
  const title = sockets?.length === 1 ? `Socket ${sockets[0]}` : "Host";
  let parent = child(root, title, typeof numa === "number" ? `NUMA ${numa}` : "");
  // After the host bridge and the root port, each switch shows as an upstream and a downstream port.
  for (let at = 2; at + 1 < path.length; at += 2) {
    parent = child(parent, "PCIe switch", shortPci(path[at]));
  }
  return parent;
}

/** @type {(parent: Branch, title: string, remark: string) => Branch} */
function child(parent, title, remark) {
  const known = parent.children.find((it) => it.title === title && it.remark === remark);
  return known ?? parent.children[parent.children.push(branch(title, remark)) - 1];
}

/** @type {(branch: Branch, top: number) => number} Gives its bottom. */
function place(branch, top) {
  let bottom = top;
  for (const [at, child] of branch.children.entries()) {
    const gap = child.children.length > 0 || child.gpu ? GROUP_GAP : DEVICE_GAP;
    bottom = place(child, bottom + (at === 0 ? 0 : gap));
  }
  // A socket or a switch is as tall as a GPU.
  bottom = Math.max(bottom, top + (branch.networkCard ? NETWORK_CARD_HEIGHT : GPU_HEIGHT));
  branch.y = (top + bottom) / 2;
  return bottom;
}

/** @type {(branch: Branch) => Branch[]} */
export const descendants = (branch) => [branch, ...branch.children.flatMap(descendants)];

/** @type {(branch: Branch) => number} How many sockets and switches lie on its longest way down. */
export const depth = ({ children }) => (children.length ? 1 + Math.max(...children.map(depth)) : 0);
