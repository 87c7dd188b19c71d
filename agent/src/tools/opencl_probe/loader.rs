//! The child's side: queries the ICD loader's own properties, which opencl3 cannot do.
#![allow(unsafe_code)]

use std::ffi::{c_char, c_int, c_void};

use opencl3::error_codes::ClError;

use crate::sources::opencl::properties::{Answers, describe};

const RTLD_LAZY: c_int = 1;
const RTLD_NOLOAD: c_int = 4;

type GetFunction = unsafe extern "C" fn(*const c_char) -> Option<GetInfo>;
type GetInfo = unsafe extern "C" fn(u32, usize, *mut c_void, *mut usize) -> i32;

unsafe extern "C" {
    fn dlopen(file: *const c_char, flags: c_int) -> *mut c_void;
    fn dlsym(library: *mut c_void, name: *const c_char) -> Option<GetFunction>;
}

/// The loader's properties. Empty if the loader does not support the query.
pub(super) fn properties() -> Answers {
    let Some(get_info) = find_query() else { return Answers::default() };
    Answers::read_loader(|id| {
        let mut text = vec![0u8; 1024];
        // SAFETY: the loader writes no more than the size that it is given.
        match unsafe { get_info(id, text.len(), text.as_mut_ptr().cast(), &mut 0) } {
            0 => Ok(text),
            code => Err(describe(ClError(code))),
        }
    })
}

fn find_query() -> Option<GetInfo> {
    // SAFETY: this finds only a library that is loaded already and stays so. The two functions have
    // these types by the OpenCL specification and by its cl_loader_info extension.
    unsafe {
        let library = dlopen(c"libOpenCL.so.1".as_ptr(), RTLD_LAZY | RTLD_NOLOAD);
        if library.is_null() {
            return None;
        }
        let get_function = dlsym(library, c"clGetExtensionFunctionAddress".as_ptr())?;
        get_function(c"clGetICDLoaderInfoOCLICD".as_ptr())
    }
}
