// As much of the Protocol Buffers encoding as the dashboard's messages need.

const [VARINT, FIXED_64, SIZED, FIXED_32] = [0, 1, 2, 5];
const [decoder, encoder] = [new TextDecoder(), new TextEncoder()];

/** @typedef {{bytes: Uint8Array, at: number}} Reader */
/**
 * @template T
 * @typedef {object} Type
 * @property {number} wireType
 * @property {(reader: Reader, end: number) => T} read Only a sized type needs `end`.
 * @property {(value: T) => number[]} [write] Absent for what no request holds.
 * @property {T} [zero]
 */
/**
 * @template T
 * @typedef {{number: number, type: Type<any>, repeated?: boolean, initial?: () => T}} Field
 */
/**
 * @template F
 * @typedef {{[Name in keyof F]: F[Name] extends Field<infer T> ? T : never}} Decoded
 */

/** @param {Reader} reader */
function readVarint(reader) {
  // Bit operations would cut a time down to 32 bits.
  for (let value = 0, scale = 1; reader.at < reader.bytes.length; scale *= 128) {
    const byte = reader.bytes[reader.at++];
    value += (byte & 127) * scale;
    if (byte < 128) return value;
  }
  throw new Error("the server's answer is malformed");
}

/** @type {(value: number) => number[]} */
const varint = (value) =>
  value < 128 ? [value] : [128 + (value % 128), ...varint(Math.floor(value / 128))];

/** @type {Type<number>} Never negative. */
export const whole = { wireType: VARINT, read: readVarint, write: varint, zero: 0 };
export const signed = mapped(whole, (zigzag) => (zigzag % 2 ? -(zigzag + 1) : zigzag) / 2);
/** @type {Type<boolean>} */
export const flag = { ...mapped(whole, Boolean), write: (on) => [Number(on)], zero: false };

/** @type {Type<number>} */
export const double = {
  wireType: FIXED_64,
  read(reader) {
    const view = new DataView(reader.bytes.buffer, reader.bytes.byteOffset + reader.at, 8);
    reader.at += 8;
    return view.getFloat64(0, true);
  },
};

/** @type {Type<string>} */
export const text = {
  wireType: SIZED,
  read: (reader, end) => decoder.decode(reader.bytes.subarray(reader.at, end)),
  write: (value) => [...encoder.encode(value)],
  zero: "",
};

/**
 * @param {string[]} names From 1 up. All other numbers are "unknown".
 * @returns {Type<string> & {names: string[]}}
 */
export function enumeration(names) {
  const named = mapped(whole, (number) => names[number - 1] ?? "unknown");
  return { ...named, write: (name) => varint(names.indexOf(name) + 1), zero: "unknown", names };
}

/**
 * @template A, B
 * @param {Type<A>} type
 * @param {(value: A) => B} change
 * @returns {Type<B>}
 */
export function mapped(type, change) {
  return { wireType: type.wireType, read: (reader, end) => change(type.read(reader, end)) };
}

/** @type {<T>(type: () => Type<T>) => Type<T>} For a message that holds itself. */
export const later = (type) => ({
  wireType: SIZED,
  read: (reader, end) => type().read(reader, end),
});

/** @type {<T>(number: number, type: Type<T>) => Field<T>} */
export const one = (number, type) => ({
  number,
  type,
  initial: () => /** @type {any} */ (type.zero),
});
/** @type {<T>(number: number, type: Type<T>) => Field<T | undefined>} */
export const optional = (number, type) => ({ number, type });
/** @type {<T>(number: number, type: Type<T>) => Field<T[]>} */
export const many = (number, type) => ({ number, type, repeated: true, initial: () => [] });

/**
 * Fields that are not named here are passed over.
 * @template {Record<string, Field<any>>} F
 * @param {F} fields
 * @returns {Type<Decoded<F>> & {fields: F, write: (value: Partial<Decoded<F>>) => number[]}}
 */
export function message(fields) {
  const all = Object.entries(fields).map(([name, field]) => ({ name, ...field }));
  const byNumber = new Map(all.map((field) => [field.number, field]));
  return {
    fields,
    wireType: SIZED,
    read(reader, end) {
      /** @type {any} */
      const value = {};
      for (const { name, initial } of all) if (initial) value[name] = initial();
      while (reader.at < end) {
        const key = readVarint(reader);
        const field = byNumber.get(key >>> 3);
        const fieldEnd = endOfValue(reader, key & 7);
        // Repeated numbers come packed, many to a key.
        if (field?.repeated && field.type.wireType !== SIZED) {
          while (reader.at < fieldEnd) value[field.name].push(field.type.read(reader, fieldEnd));
        } else if (field?.repeated) value[field.name].push(field.type.read(reader, fieldEnd));
        else if (field) value[field.name] = field.type.read(reader, fieldEnd);
        reader.at = fieldEnd;
      }
      return value;
    },
    write: (value) =>
      all.flatMap(({ name, number, type }) =>
        [value[name] ?? []].flat().flatMap((item) => {
          const bytes = type.write?.(item) ?? [];
          const size = type.wireType === SIZED ? varint(bytes.length) : [];
          return [...varint(number * 8 + type.wireType), ...size, ...bytes];
        }),
      ),
  };
}

/**
 * Leaves the reader at the value's start.
 * @param {Reader} reader
 * @param {number} wireType
 */
function endOfValue(reader, wireType) {
  if (wireType === FIXED_64) return reader.at + 8;
  if (wireType === FIXED_32) return reader.at + 4;
  const start = reader.at;
  const number = readVarint(reader);
  if (wireType === SIZED) return reader.at + number;
  const end = reader.at;
  reader.at = start;
  return end;
}
