// For answers that are dear to make, and change little.

/**
 * Gives a function that keeps the last answer, until it is asked for another key or that is too old.
 * @param {number} maxAgeMs
 */
export function cache(maxAgeMs) {
  /** @type {{key: string, timeMs: number, value: any} | undefined} */
  let kept;
  /**
   * @template T
   * @param {string} key
   * @param {() => Promise<T>} load
   * @returns {Promise<T>}
   */
  return async (key, load) => {
    if (kept?.key === key && Date.now() - kept.timeMs < maxAgeMs) return kept.value;
    const value = await load();
    kept = { key, timeMs: Date.now(), value };
    return value;
  };
}
