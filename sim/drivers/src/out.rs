//! The pointers through which C functions answer.
#![allow(unsafe_code)]

/// A C caller's output pointer, which may be null. Only arguments of exported functions have this
/// type, and the caller guarantees that they are valid.
#[repr(transparent)]
pub(crate) struct Out<T>(*mut T);

impl<T: Copy> Out<T> {
    pub(crate) fn is_null(&self) -> bool {
        self.0.is_null()
    }

    /// The same pointer, for a function whose caller chooses among versions of a structure. `U`
    /// must be the version that it chose.
    pub(crate) fn cast<U>(&self) -> Out<U> {
        Out(self.0.cast())
    }

    /// Does nothing if the caller wants no answer.
    pub(crate) fn put(&self, value: T) {
        self.put_all(&[value], 1);
    }

    /// Writes as many values as fit. `room` must be the length that the caller stated.
    pub(crate) fn put_all(&self, values: &[T], room: usize) {
        if !self.is_null() {
            // SAFETY: the caller has room for this many.
            unsafe { self.0.copy_from_nonoverlapping(values.as_ptr(), values.len().min(room)) }
        }
    }

    /// What the caller put at `index`, which must be below the length that it stated.
    pub(crate) fn get(&self, index: usize) -> Option<T> {
        // SAFETY: the caller has filled in this many.
        (!self.is_null()).then(|| unsafe { self.0.add(index).read() })
    }
}
