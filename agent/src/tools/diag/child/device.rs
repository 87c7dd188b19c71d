//! One OpenCL device: its programs, buffers and launches.
//!
//! This uses opencl3's plain functions, because its types panic when a release fails.
#![allow(unsafe_code)]

use std::{cell::RefCell, collections::BTreeMap, ffi::c_void, ptr, slice};

use opencl3::{
    command_queue::{self as queue, CommandQueue},
    device as cl,
    error_codes::{
        CL_INVALID_BUFFER_SIZE, CL_INVALID_WORK_GROUP_SIZE, CL_MEM_OBJECT_ALLOCATION_FAILURE,
        CL_OUT_OF_HOST_MEMORY, ClError, DLOPEN_FUNCTION_NOT_AVAILABLE,
    },
    event::release_event,
    kernel::{Kernel, set_kernel_arg},
    memory::{self, CL_MAP_READ, CL_MAP_WRITE, CL_MEM_ALLOC_HOST_PTR, CL_MEM_READ_WRITE},
    program::Program,
    types::{CL_BLOCKING, cl_event, cl_mem},
};

#[cfg(feature = "planted-faults")]
use crate::tools::diag::planted;
use crate::{
    sources::opencl::properties::text,
    tools::{
        diag::protocol::{DeviceAddress, Problem},
        opencl_probe::{
            find_device,
            kernels::{DeviceContext, failure, kernel, leak},
        },
    },
};

const COMMON_SOURCE: &str = include_str!("kernels/common.cl");
const MAX_GROUP_SIZE: u64 = 256;

/// A file of kernels. Each is built on its own, so that one that does not build costs only its
/// tests.
pub(super) struct Source {
    pub name: &'static str,
    pub text: &'static str,
    pub constants: &'static [(&'static str, usize)],
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Fp16 {
    Ptx,
    Native,
    ConversionOnly,
}

pub(super) struct Device {
    context: DeviceContext,
    queue: &'static CommandQueue,
    programs: RefCell<BTreeMap<&'static str, &'static Program>>,
    kernels: RefCell<BTreeMap<&'static str, &'static Kernel>>,
    /// A power of two.
    pub group_size: usize,
    pub units: usize,
    pub is_cpu: bool,
    pub max_buffer_bytes: u64,
    pub has_fp64: bool,
    pub fp16: Fp16,
    /// The compute capability, if the driver is NVIDIA's own and so takes inline PTX.
    pub ptx: Option<(u32, u32)>,
    #[cfg(feature = "planted-faults")]
    planted: planted::Fault,
}

pub(super) enum Argument<'a> {
    Buffer(&'a Buffer),
    U32(u32),
    U64(u64),
}

impl Device {
    pub(super) fn open(address: DeviceAddress) -> Result<Self, Problem> {
        Self::try_open(address).map_err(Problem::NotRun)
    }

    fn try_open(address: DeviceAddress) -> Result<Self, String> {
        let device = find_device(address.platform, address.device)?;
        let context = DeviceContext::new(device)?;
        let queue = leak("creating a queue", CommandQueue::create_default(context.context, 0))?;

        let bytes = |query| device.get_data(query).ok();
        let u32 = |query| Some(u32::from_ne_bytes(bytes(query)?.try_into().ok()?));
        let u64 = |query| Some(u64::from_ne_bytes(bytes(query)?.try_into().ok()?));
        let extensions = text(&bytes(cl::CL_DEVICE_EXTENSIONS).unwrap_or_default());
        let has = |name| extensions.split_whitespace().any(|extension| extension == name);
        let ptx = u32(cl::CL_DEVICE_COMPUTE_CAPABILITY_MAJOR_NV)
            .zip(u32(cl::CL_DEVICE_COMPUTE_CAPABILITY_MINOR_NV))
            .filter(|_| has("cl_nv_compiler_options"));
        let group_size = u64(cl::CL_DEVICE_MAX_WORK_GROUP_SIZE).unwrap_or(1);
        let units = u32(cl::CL_DEVICE_MAX_COMPUTE_UNITS).filter(|units| (1..=4096).contains(units));
        Ok(Self {
            context,
            queue,
            programs: RefCell::default(),
            kernels: RefCell::default(),
            group_size: 1 << group_size.clamp(1, MAX_GROUP_SIZE).ilog2(),
            units: units.ok_or("the driver gives no plausible number of compute units")? as usize,
            is_cpu: u64(cl::CL_DEVICE_TYPE).is_some_and(|bits| bits & cl::CL_DEVICE_TYPE_CPU != 0),
            max_buffer_bytes: u64(cl::CL_DEVICE_MAX_MEM_ALLOC_SIZE)
                .ok_or("the driver does not give its largest buffer")?,
            has_fp64: has("cl_khr_fp64"),
            fp16: match (ptx >= Some((5, 3)), has("cl_khr_fp16")) {
                (true, _) => Fp16::Ptx,
                (false, true) => Fp16::Native,
                (false, false) => Fp16::ConversionOnly,
            },
            ptx,
            #[cfg(feature = "planted-faults")]
            planted: planted::Fault::from_environment(address.device)?,
        })
    }

    /// Returns a kernel, and builds its program at the first use.
    pub(super) fn kernel(
        &self,
        source: &Source,
        name: &'static str,
    ) -> Result<&'static Kernel, Problem> {
        let (mut programs, mut kernels) = (self.programs.borrow_mut(), self.kernels.borrow_mut());
        if !programs.contains_key(source.name) {
            programs.insert(source.name, self.build(source).map_err(Problem::NotRun)?);
        }
        if !kernels.contains_key(name) {
            kernels.insert(name, kernel(programs[source.name], name).map_err(Problem::NotRun)?);
        }
        Ok(kernels[name])
    }

    fn build(&self, source: &Source) -> Result<&'static Program, String> {
        let mut options = format!("-D GROUP_SIZE={}", self.group_size);
        for (name, value) in source.constants {
            options += &format!(" -D {name}={value}");
        }
        let abilities = [
            ("HAS_PTX", self.ptx.is_some()),
            ("HAS_FP64", self.has_fp64),
            ("HAS_PTX_FP16", self.fp16 == Fp16::Ptx),
            ("HAS_FP16", self.fp16 == Fp16::Native),
        ];
        for (name, _) in abilities.iter().filter(|(_, has)| *has) {
            options += &format!(" -D {name}");
        }
        let common = COMMON_SOURCE;
        #[cfg(feature = "planted-faults")]
        let common = &format!("{common}{}", self.planted.source());

        let mut log = String::new();
        let built = self.context.build(&format!("{common}{}", source.text), &options, &mut log);
        built.map_err(|error| {
            let cause = log.lines().find(|line| line.contains("error")).unwrap_or("no log");
            format!("{error} for {}: {cause}", source.name)
        })
    }

    pub(super) fn allocate(&self, bytes: usize) -> Result<Buffer, Problem> {
        self.create_buffer(CL_MEM_READ_WRITE, bytes)
    }

    fn create_buffer(&self, flags: u64, bytes: usize) -> Result<Buffer, Problem> {
        // SAFETY: no host pointer is given, and no flag asks for one.
        let created = unsafe {
            memory::create_buffer(self.context.context.get(), flags, bytes, ptr::null_mut())
        };
        Ok(Buffer { handle: check("allocating memory", created)?, bytes })
    }

    /// Allocates host memory that the device can reach directly.
    pub(super) fn allocate_pinned(&self, bytes: usize) -> Result<PinnedMemory<'_>, Problem> {
        let buffer = self.create_buffer(CL_MEM_READ_WRITE | CL_MEM_ALLOC_HOST_PTR, bytes)?;
        let (mut start, access) = (ptr::null_mut(), CL_MAP_READ | CL_MAP_WRITE);
        // SAFETY: the range is the whole buffer, and the call blocks.
        let mapped = unsafe {
            let (queue, handle, no_events) = (self.queue.get(), buffer.handle, ptr::null());
            queue::enqueue_map_buffer(
                queue,
                handle,
                CL_BLOCKING,
                access,
                0,
                bytes,
                &mut start,
                0,
                no_events,
            )
        };
        enqueued("pinning host memory", mapped)?;
        if start.is_null() || !start.cast::<u32>().is_aligned() {
            return Err(Problem::NotRun("pinning host memory gave no usable address".to_owned()));
        }
        // SAFETY: the mapping has this size. Its content is undefined until it is written.
        unsafe { start.cast::<u8>().write_bytes(0, bytes) };
        Ok(PinnedMemory { device: self, buffer, start })
    }

    /// Copies `words` to the start of the buffer, and waits for that.
    pub(super) fn write(&self, buffer: &Buffer, words: &[u32]) -> Result<(), Problem> {
        let (bytes, from) = (size_of_val(words), words.as_ptr().cast());
        // SAFETY: the call blocks, and reads only the slice. The driver checks the buffer's size.
        let copied = unsafe {
            let (queue, no_events) = (self.queue.get(), ptr::null());
            queue::enqueue_write_buffer(
                queue,
                buffer.handle,
                CL_BLOCKING,
                0,
                bytes,
                from,
                0,
                no_events,
            )
        };
        enqueued("copying to the device", copied)?;
        // A blocking write may return as soon as the driver has its own copy.
        self.finish()
    }

    /// Copies the start of the buffer to `words`, after all earlier launches have ended.
    pub(super) fn read(&self, buffer: &Buffer, words: &mut [u32]) -> Result<(), Problem> {
        let (bytes, to) = (size_of_val(words), words.as_mut_ptr().cast());
        // SAFETY: the call blocks, and writes only the slice. The driver checks the buffer's size.
        let copied = unsafe {
            let (queue, no_events) = (self.queue.get(), ptr::null());
            queue::enqueue_read_buffer(
                queue,
                buffer.handle,
                CL_BLOCKING,
                0,
                bytes,
                to,
                0,
                no_events,
            )
        };
        enqueued("copying from the device", copied)
    }

    /// Starts a kernel without waiting for it.
    ///
    /// # Safety
    ///
    /// The arguments must have the kernel's types, and its buffers must be large enough for this
    /// many work-groups.
    pub(super) unsafe fn launch(
        &self,
        kernel: &Kernel,
        groups: usize,
        arguments: &[Argument],
    ) -> Result<(), Problem> {
        #[cfg(feature = "planted-faults")]
        let groups = self.planted.before_launch(groups);
        for (index, argument) in (0..).zip(arguments) {
            let (size, value): (_, *const c_void) = match argument {
                Argument::Buffer(it) => (size_of::<cl_mem>(), ptr::from_ref(&it.handle).cast()),
                Argument::U32(number) => (size_of::<u32>(), ptr::from_ref(number).cast()),
                Argument::U64(number) => (size_of::<u64>(), ptr::from_ref(number).cast()),
            };
            // SAFETY: `value` points to `size` bytes, which the driver copies.
            check("setting arguments", unsafe {
                set_kernel_arg(kernel.get(), index, size, value)
            })?;
        }
        let (items, group) = (groups * self.group_size, self.group_size);
        // SAFETY: the sizes have one dimension, and the caller answers for the kernel.
        let started = unsafe {
            let (queue, kernel) = (self.queue.get(), kernel.get());
            queue::enqueue_nd_range_kernel(
                queue,
                kernel,
                1,
                ptr::null(),
                &items,
                &group,
                0,
                ptr::null(),
            )
        };
        enqueued("starting a kernel", started)
    }

    pub(super) fn finish(&self) -> Result<(), Problem> {
        check("running a kernel", queue::finish(self.queue.get()))
    }
}

pub(super) struct Buffer {
    handle: cl_mem,
    pub bytes: usize,
}

impl Drop for Buffer {
    fn drop(&mut self) {
        // SAFETY: this is the only owner. The driver keeps a buffer until its launches have ended.
        let _ = unsafe { memory::release_mem_object(self.handle) };
    }
}

pub(super) struct PinnedMemory<'a> {
    device: &'a Device,
    buffer: Buffer,
    start: *mut c_void,
}

impl PinnedMemory<'_> {
    pub(super) fn words(&mut self) -> &mut [u32] {
        // SAFETY: the memory is mapped, aligned and initialized for as long as `self` lives.
        unsafe {
            slice::from_raw_parts_mut(self.start.cast(), self.buffer.bytes / size_of::<u32>())
        }
    }
}

impl Drop for PinnedMemory<'_> {
    fn drop(&mut self) {
        let (queue, handle) = (self.device.queue.get(), self.buffer.handle);
        // SAFETY: `start` is this buffer's mapping, and nothing borrows it any more.
        let unmapped =
            unsafe { queue::enqueue_unmap_mem_object(queue, handle, self.start, 0, ptr::null()) };
        let _ = enqueued("unpinning host memory", unmapped).and_then(|()| self.device.finish());
    }
}

/// Checks a command, and releases its event, of which a long test makes millions.
fn enqueued(step: &str, result: Result<cl_event, i32>) -> Result<(), Problem> {
    let event = check(step, result)?;
    // SAFETY: the event was just created, and is not used again.
    let _ = unsafe { release_event(event) };
    Ok(())
}

/// Separates errors that say nothing about the hardware from those that do.
fn check<T>(step: &str, result: Result<T, i32>) -> Result<T, Problem> {
    result.map_err(|code| {
        let message = failure(step, ClError(code));
        match code {
            CL_MEM_OBJECT_ALLOCATION_FAILURE
            | CL_OUT_OF_HOST_MEMORY
            | CL_INVALID_BUFFER_SIZE
            | CL_INVALID_WORK_GROUP_SIZE
            | DLOPEN_FUNCTION_NOT_AVAILABLE => Problem::NotRun(message),
            _ => Problem::DeviceError(message),
        }
    })
}
