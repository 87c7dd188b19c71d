//! Every property, one to a row:
//!
//! `id NAME "label" in "unit" [scope]: decoder, requirement;`
//!
//! The unit, the scope and the requirement are optional.

use super::{
    Decoder::*,
    Property,
    Requirement::{self, *},
    Scope,
    names::*,
};

macro_rules! properties {
    (@or $default:expr) => { $default };
    (@or $default:expr, $given:expr) => { $given };
    ($($section:literal {$(
        $id:literal $name:ident $label:literal $(in $unit:literal)? $([$scope:ident])?:
        $decoder:expr $(, $requirement:expr)?;
    )*})*) => {
        &[$($(Property {
            id: $id,
            name: stringify!($name),
            section: $section,
            label: $label,
            unit: properties!(@or "" $(, $unit)?),
            decoder: $decoder,
            requirement: properties!(@or Nothing $(, $requirement)?),
            scope: properties!(@or Scope::Shared $(, Scope::$scope)?),
        },)*)*]
    };
}

const V1_1: Requirement = Since(1, 1);
const V1_2: Requirement = Since(1, 2);
const V2_0: Requirement = Since(2, 0);
const V2_1: Requirement = Since(2, 1);
const V3_0: Requirement = Since(3, 0);
const AMD: Requirement = Extension("cl_amd_device_attribute_query");
const INTEL: Requirement = Extension("cl_intel_device_attribute_query");
const NVIDIA: Requirement = Extension("cl_nv_device_attribute_query");
const ARM_SCHEDULING: Requirement = Extension("cl_arm_scheduling_controls");
const COMMAND_BUFFER: Requirement = Extension("cl_khr_command_buffer");
const DOT_PRODUCT: Requirement = Extension("cl_khr_integer_dot_product");
const EXTENDED_VERSIONING: Requirement = Extension("cl_khr_extended_versioning");
const EXTERNAL_MEMORY: Requirement = Extension("cl_khr_external_memory");
const EXTERNAL_SEMAPHORE: Requirement = Extension("cl_khr_external_semaphore");
const IMAGE_FROM_BUFFER: Requirement = Either(&V2_0, &Extension("cl_khr_image2d_from_buffer"));
const INTEL_AVC: Requirement = Extension("cl_intel_device_side_avc_motion_estimation");
const INTEL_SHARING: Requirement = Extension("cl_intel_simultaneous_sharing");
const INTEL_USM: Requirement = Extension("cl_intel_unified_shared_memory");
const INTEL_YUV: Requirement = Extension("cl_intel_planar_yuv");
const QUALCOMM: Requirement = Extension("cl_qcom_ext_host_ptr");
const SEMAPHORE: Requirement = Extension("cl_khr_semaphore");
const UUID: Requirement = Extension("cl_khr_device_uuid");
const VERSIONED: Requirement = Either(&V3_0, &EXTENDED_VERSIONING);

pub(crate) const LOADER: &[Property] = properties! {
    "Loader" {
        3 CL_ICDL_NAME "Name": Text;
        4 CL_ICDL_VENDOR "Vendor": Text;
        2 CL_ICDL_VERSION "Version": Text;
        1 CL_ICDL_OCL_VERSION "OpenCL version": Text;
    }
};

pub(crate) const PLATFORM: &[Property] = properties! {
    "Platform" {
        0x0902 CL_PLATFORM_NAME "Name": Text;
        0x0903 CL_PLATFORM_VENDOR "Vendor": Text;
        0x0901 CL_PLATFORM_VERSION "Version": Text;
        0x0900 CL_PLATFORM_PROFILE "Profile": Text;
        0x0904 CL_PLATFORM_EXTENSIONS "Extensions": Words(' ');
        0x0907 CL_PLATFORM_EXTENSIONS_WITH_VERSION "Extension versions": NamedVersions, VERSIONED;
        0x0906 CL_PLATFORM_NUMERIC_VERSION "Numeric version": Version, VERSIONED;
        0x0920 CL_PLATFORM_ICD_SUFFIX_KHR "Suffix of extension functions": Text, Extension("cl_khr_icd");
        0x403C CL_PLATFORM_MAX_KEYS_AMD "Most metadata keys": Count, Extension("cl_amd_object_metadata");
        0x0905 CL_PLATFORM_HOST_TIMER_RESOLUTION "Host timer resolution" in "ns": Count, V2_1;
        0x2044 CL_PLATFORM_EXTERNAL_MEMORY_IMPORT_HANDLE_TYPES_KHR "Memory handles it imports": Choices(4, MEMORY_HANDLES), EXTERNAL_MEMORY;
        0x2036 CL_PLATFORM_SEMAPHORE_TYPES_KHR "Semaphore types": Choices(4, SEMAPHORE_TYPES), SEMAPHORE;
        0x2037 CL_PLATFORM_SEMAPHORE_IMPORT_HANDLE_TYPES_KHR "Semaphore handles it imports": Choices(4, SEMAPHORE_HANDLES), EXTERNAL_SEMAPHORE;
        0x2038 CL_PLATFORM_SEMAPHORE_EXPORT_HANDLE_TYPES_KHR "Semaphore handles it exports": Choices(4, SEMAPHORE_HANDLES), EXTERNAL_SEMAPHORE;
    }
};

pub(crate) const DEVICE: &[Property] = properties! {
    "Identity" {
        0x102B CL_DEVICE_NAME "Name": Text;
        0x102C CL_DEVICE_VENDOR "Vendor": Text;
        0x1001 CL_DEVICE_VENDOR_ID "Vendor id": Hex;
        0x102F CL_DEVICE_VERSION "Version": Text;
        0x106A CL_DEVICE_UUID_KHR "UUID" [Individual]: Uuid, UUID;
        0x106B CL_DRIVER_UUID_KHR "Driver's UUID" [Individual]: Uuid, UUID;
        0x106C CL_DEVICE_LUID_VALID_KHR "Has a LUID" [Individual]: Bool, UUID;
        0x106D CL_DEVICE_LUID_KHR "LUID" [Individual]: Luid, UUID;
        0x106E CL_DEVICE_NODE_MASK_KHR "Node mask" [Individual]: Hex, UUID;
        0x105E CL_DEVICE_NUMERIC_VERSION "Numeric version": Version, VERSIONED;
        0x102D CL_DRIVER_VERSION "Driver version": Text;
        0x103D CL_DEVICE_OPENCL_C_VERSION "OpenCL C version": Text, V1_1;
        0x105F CL_DEVICE_OPENCL_C_NUMERIC_VERSION_KHR "Numeric OpenCL C version": Version, EXTENDED_VERSIONING;
        0x1066 CL_DEVICE_OPENCL_C_ALL_VERSIONS "All OpenCL C versions": NamedVersions, V3_0;
        0x106F CL_DEVICE_OPENCL_C_FEATURES "OpenCL C features": NamedVersions, V3_0;
        0x4230 CL_DEVICE_CXX_FOR_OPENCL_NUMERIC_VERSION_EXT "C++ for OpenCL version": Version, Extension("cl_ext_cxx_for_opencl");
        0x1072 CL_DEVICE_LATEST_CONFORMANCE_VERSION_PASSED "Conformance suite passed": Text, V3_0;
        0x1000 CL_DEVICE_TYPE "Type": Flags(DEVICE_TYPES);
        0x4038 CL_DEVICE_BOARD_NAME_AMD "Board name": Text, AMD;
        0x4034 CL_DEVICE_PCIE_ID_AMD "PCI device id": Hex, AMD;
        0x4037 CL_DEVICE_TOPOLOGY_AMD "PCI address, without domain" [Individual]: AmdAddress, AMD;
        0x4008 CL_DEVICE_PCI_BUS_ID_NV "PCI bus" [Individual]: Count, NVIDIA;
        0x4009 CL_DEVICE_PCI_SLOT_ID_NV "PCI slot" [Individual]: Count, NVIDIA;
        0x400A CL_DEVICE_PCI_DOMAIN_ID_NV "PCI domain" [Individual]: Count, NVIDIA;
        0x410F CL_DEVICE_PCI_BUS_INFO_KHR "PCI address" [Individual]: KhrAddress, Extension("cl_khr_pci_bus_info");
        0x102E CL_DEVICE_PROFILE "Profile": Text;
        0x1027 CL_DEVICE_AVAILABLE "Available" [Individual]: Bool;
        0x1028 CL_DEVICE_COMPILER_AVAILABLE "Has a compiler": Bool;
        0x103E CL_DEVICE_LINKER_AVAILABLE "Has a linker": Bool, V1_2;
    }
    "Compute" {
        0x1002 CL_DEVICE_MAX_COMPUTE_UNITS "Compute units": Count;
        0x40BF CL_DEVICE_COMPUTE_UNITS_BITFIELD_ARM "Mask of compute units": Count, Extension("cl_arm_core_id");
        0x41E0 CL_DEVICE_JOB_SLOTS_ARM "Mask of job slots": Count, Extension("cl_arm_job_slot_selection");
        0x4040 CL_DEVICE_SIMD_PER_COMPUTE_UNIT_AMD "SIMDs in a compute unit": Count, AMD;
        0x4041 CL_DEVICE_SIMD_WIDTH_AMD "SIMD width": Count, AMD;
        0x4042 CL_DEVICE_SIMD_INSTRUCTION_WIDTH_AMD "SIMD instruction width": Count, AMD;
        0x100C CL_DEVICE_MAX_CLOCK_FREQUENCY "Highest clock" in "MHz" [IndividualOnCpus]: Count;
        0x4000 CL_DEVICE_COMPUTE_CAPABILITY_MAJOR_NV "Compute capability, major": Count, NVIDIA;
        0x4001 CL_DEVICE_COMPUTE_CAPABILITY_MINOR_NV "Compute capability, minor": Count, NVIDIA;
        0x404A CL_DEVICE_GFXIP_MAJOR_AMD "Graphics IP, major": Count, AMD;
        0x404B CL_DEVICE_GFXIP_MINOR_AMD "Graphics IP, minor": Count, AMD;
        0x4250 CL_DEVICE_IP_VERSION_INTEL "IP version": Version, INTEL;
        0x4251 CL_DEVICE_ID_INTEL "Device id": Count, INTEL;
        0x4252 CL_DEVICE_NUM_SLICES_INTEL "Slices": Count, INTEL;
        0x4253 CL_DEVICE_NUM_SUB_SLICES_PER_SLICE_INTEL "Sub-slices in a slice": Count, INTEL;
        0x4254 CL_DEVICE_NUM_EUS_PER_SUB_SLICE_INTEL "Execution units in a sub-slice": Count, INTEL;
        0x4255 CL_DEVICE_NUM_THREADS_PER_EU_INTEL "Threads in an execution unit": Count, INTEL;
        0x4256 CL_DEVICE_FEATURE_CAPABILITIES_INTEL "Special instructions": Flags(INTEL_FEATURES), INTEL;
        0x1043 CL_DEVICE_PARTITION_MAX_SUB_DEVICES "Most sub-devices": Count, V1_2;
        0x1044 CL_DEVICE_PARTITION_PROPERTIES "Ways to partition": Choices(size_of::<usize>(), PARTITION_TYPES), V1_2;
        0x1045 CL_DEVICE_PARTITION_AFFINITY_DOMAIN "Affinity domains": Flags(AFFINITY_DOMAINS), V1_2;
    }
    "Work sizes" {
        0x1003 CL_DEVICE_MAX_WORK_ITEM_DIMENSIONS "Dimensions": Count;
        0x1005 CL_DEVICE_MAX_WORK_ITEM_SIZES "Most work-items in each": Sizes;
        0x1004 CL_DEVICE_MAX_WORK_GROUP_SIZE "Largest work-group": Count;
        0x4030 CL_DEVICE_PREFERRED_WORK_GROUP_SIZE_AMD "Preferred work-group": Count, AMD;
        0x4031 CL_DEVICE_MAX_WORK_GROUP_SIZE_AMD "Largest work-group on request": Count, AMD;
        0x1067 CL_DEVICE_PREFERRED_WORK_GROUP_SIZE_MULTIPLE "Preferred multiple": Count, V3_0;
        0x11B3 CL_KERNEL_PREFERRED_WORK_GROUP_SIZE_MULTIPLE "Preferred multiple of a kernel" [OfKernel]: Count;
        0x4003 CL_DEVICE_WARP_SIZE_NV "Warp size": Count, NVIDIA;
        0x4043 CL_DEVICE_WAVEFRONT_WIDTH_AMD "Wavefront width": Count, AMD;
        0x105C CL_DEVICE_MAX_NUM_SUB_GROUPS "Most sub-groups in a work-group": Count, V2_1;
        0x2035 CL_DEVICE_MAX_NAMED_BARRIER_COUNT_KHR "Most named barriers": Count, Extension("cl_khr_subgroup_named_barrier");
        0x4108 CL_DEVICE_SUB_GROUP_SIZES_INTEL "Sub-group sizes": Sizes, Extension("cl_intel_required_subgroup_size");
    }
    "Arithmetic" {
        0x1006 CL_DEVICE_PREFERRED_VECTOR_WIDTH_CHAR "Preferred width of char vectors": Count;
        0x1036 CL_DEVICE_NATIVE_VECTOR_WIDTH_CHAR "Native width of char vectors": Count, V1_1;
        0x1007 CL_DEVICE_PREFERRED_VECTOR_WIDTH_SHORT "Preferred width of short vectors": Count;
        0x1037 CL_DEVICE_NATIVE_VECTOR_WIDTH_SHORT "Native width of short vectors": Count, V1_1;
        0x1008 CL_DEVICE_PREFERRED_VECTOR_WIDTH_INT "Preferred width of int vectors": Count;
        0x1038 CL_DEVICE_NATIVE_VECTOR_WIDTH_INT "Native width of int vectors": Count, V1_1;
        0x1009 CL_DEVICE_PREFERRED_VECTOR_WIDTH_LONG "Preferred width of long vectors": Count;
        0x1039 CL_DEVICE_NATIVE_VECTOR_WIDTH_LONG "Native width of long vectors": Count, V1_1;
        0x1034 CL_DEVICE_PREFERRED_VECTOR_WIDTH_HALF "Preferred width of half vectors": Count, V1_1;
        0x103C CL_DEVICE_NATIVE_VECTOR_WIDTH_HALF "Native width of half vectors": Count, V1_1;
        0x100A CL_DEVICE_PREFERRED_VECTOR_WIDTH_FLOAT "Preferred width of float vectors": Count;
        0x103A CL_DEVICE_NATIVE_VECTOR_WIDTH_FLOAT "Native width of float vectors": Count, V1_1;
        0x100B CL_DEVICE_PREFERRED_VECTOR_WIDTH_DOUBLE "Preferred width of double vectors": Count;
        0x103B CL_DEVICE_NATIVE_VECTOR_WIDTH_DOUBLE "Native width of double vectors": Count, V1_1;
        0x1033 CL_DEVICE_HALF_FP_CONFIG "Half precision": OtherPrecision, Extension("cl_khr_fp16");
        0x101B CL_DEVICE_SINGLE_FP_CONFIG "Single precision": Flags(FLOATING_POINT);
        0x1032 CL_DEVICE_DOUBLE_FP_CONFIG "Double precision": OtherPrecision, Either(&Extension("cl_khr_fp64"), &Extension("cl_amd_fp64"));
        0x1073 CL_DEVICE_INTEGER_DOT_PRODUCT_CAPABILITIES_KHR "Inputs of integer dot products": Flags(DOT_PRODUCT_INPUTS), DOT_PRODUCT;
        0x1074 CL_DEVICE_INTEGER_DOT_PRODUCT_ACCELERATION_PROPERTIES_8BIT_KHR "Fast 8-bit dot products": DotProducts, DOT_PRODUCT;
        0x1075 CL_DEVICE_INTEGER_DOT_PRODUCT_ACCELERATION_PROPERTIES_4x8BIT_PACKED_KHR "Fast packed dot products": DotProducts, DOT_PRODUCT;
        0x100D CL_DEVICE_ADDRESS_BITS "Address size" in "bits": Count;
        0x1026 CL_DEVICE_ENDIAN_LITTLE "Little-endian": Bool;
    }
    "Sharing" {
        0x204F CL_DEVICE_EXTERNAL_MEMORY_IMPORT_HANDLE_TYPES_KHR "Memory handles it imports": Choices(4, MEMORY_HANDLES), EXTERNAL_MEMORY;
        0x204C CL_DEVICE_SEMAPHORE_TYPES_KHR "Semaphore types": Choices(4, SEMAPHORE_TYPES), SEMAPHORE;
        0x204D CL_DEVICE_SEMAPHORE_IMPORT_HANDLE_TYPES_KHR "Semaphore handles it imports": Choices(4, SEMAPHORE_HANDLES), EXTERNAL_SEMAPHORE;
        0x204E CL_DEVICE_SEMAPHORE_EXPORT_HANDLE_TYPES_KHR "Semaphore handles it exports": Choices(4, SEMAPHORE_HANDLES), EXTERNAL_SEMAPHORE;
        0x4105 CL_DEVICE_NUM_SIMULTANEOUS_INTEROPS_INTEL "Combinations of shared interfaces": Count, INTEL_SHARING;
        0x4088 CL_DEVICE_NUM_P2P_DEVICES_AMD "Peer devices" [Individual]: Count, Extension("cl_amd_copy_buffer_p2p");
    }
    "Global memory" {
        0x101F CL_DEVICE_GLOBAL_MEM_SIZE "Size" in "B": Count;
        0x4039 CL_DEVICE_GLOBAL_FREE_MEMORY_AMD "Free, and largest free block" in "KiB" [Individual]: Sizes, AMD;
        0x4044 CL_DEVICE_GLOBAL_MEM_CHANNELS_AMD "Channels": Count, AMD;
        0x4045 CL_DEVICE_GLOBAL_MEM_CHANNEL_BANKS_AMD "Banks in a channel": Count, AMD;
        0x4046 CL_DEVICE_GLOBAL_MEM_CHANNEL_BANK_WIDTH_AMD "Bank width" in "B": Count, AMD;
        0x1024 CL_DEVICE_ERROR_CORRECTION_SUPPORT "Error correction": Bool;
        0x1010 CL_DEVICE_MAX_MEM_ALLOC_SIZE "Largest allocation" in "B": Count;
        0x1035 CL_DEVICE_HOST_UNIFIED_MEMORY "Shared with the host": Bool, V1_1;
        0x4006 CL_DEVICE_INTEGRATED_MEMORY_NV "Integrated": Bool, NVIDIA;
        0x1053 CL_DEVICE_SVM_CAPABILITIES "Shared virtual memory": Flags(SHARED_VIRTUAL_MEMORY), V2_0;
        0x40B6 CL_DEVICE_SVM_CAPABILITIES_ARM "Arm's shared virtual memory": Flags(SHARED_VIRTUAL_MEMORY), Extension("cl_arm_shared_virtual_memory");
        0x4190 CL_DEVICE_HOST_MEM_CAPABILITIES_INTEL "Unified memory on the host": Flags(UNIFIED_MEMORY), INTEL_USM;
        0x4191 CL_DEVICE_DEVICE_MEM_CAPABILITIES_INTEL "Unified memory on the device": Flags(UNIFIED_MEMORY), INTEL_USM;
        0x4192 CL_DEVICE_SINGLE_DEVICE_SHARED_MEM_CAPABILITIES_INTEL "Unified memory on both": Flags(UNIFIED_MEMORY), INTEL_USM;
        0x4193 CL_DEVICE_CROSS_DEVICE_SHARED_MEM_CAPABILITIES_INTEL "Unified memory across devices": Flags(UNIFIED_MEMORY), INTEL_USM;
        0x4194 CL_DEVICE_SHARED_SYSTEM_MEM_CAPABILITIES_INTEL "Unified system memory": Flags(UNIFIED_MEMORY), INTEL_USM;
        0x101A CL_DEVICE_MIN_DATA_TYPE_ALIGN_SIZE "Alignment for any type" in "B": Count;
        0x1019 CL_DEVICE_MEM_BASE_ADDR_ALIGN "Alignment of base addresses" in "bits": Count;
        0x40A1 CL_DEVICE_PAGE_SIZE_QCOM "Page size" in "B": Count, QUALCOMM;
        0x40A0 CL_DEVICE_EXT_MEM_PADDING_IN_BYTES_QCOM "Padding of external memory" in "B": Count, QUALCOMM;
        0x1058 CL_DEVICE_PREFERRED_PLATFORM_ATOMIC_ALIGNMENT "Alignment of shared atomics" in "B": Count, V2_0;
        0x1059 CL_DEVICE_PREFERRED_GLOBAL_ATOMIC_ALIGNMENT "Alignment of global atomics" in "B": Count, V2_0;
        0x105A CL_DEVICE_PREFERRED_LOCAL_ATOMIC_ALIGNMENT "Alignment of local atomics" in "B": Count, V2_0;
        0x1063 CL_DEVICE_ATOMIC_MEMORY_CAPABILITIES "Atomic operations": Flags(ATOMICS), V3_0;
        0x1064 CL_DEVICE_ATOMIC_FENCE_CAPABILITIES "Atomic fences": Flags(ATOMICS), V3_0;
        0x4032 CL_DEVICE_MAX_ATOMIC_COUNTERS_EXT "Most atomic counters": Count, Either(&Extension("cl_ext_atomic_counters_32"), &Extension("cl_ext_atomic_counters_64"));
        0x104D CL_DEVICE_MAX_GLOBAL_VARIABLE_SIZE "Largest global variable" in "B": Count, V2_0;
        0x1054 CL_DEVICE_GLOBAL_VARIABLE_PREFERRED_TOTAL_SIZE "Preferred total of global variables" in "B": Count, V2_0;
        0x101C CL_DEVICE_GLOBAL_MEM_CACHE_TYPE "Cache": Choice(CACHE_TYPES);
        0x101E CL_DEVICE_GLOBAL_MEM_CACHE_SIZE "Cache size" in "B": Count;
        0x101D CL_DEVICE_GLOBAL_MEM_CACHELINE_SIZE "Cache line" in "B": Count;
    }
    "Images" {
        0x1016 CL_DEVICE_IMAGE_SUPPORT "Supported": Bool;
        0x1018 CL_DEVICE_MAX_SAMPLERS "Most samplers in a kernel": Count;
        0x1040 CL_DEVICE_IMAGE_MAX_BUFFER_SIZE "Longest image from a buffer" in "pixels": Count, V1_2;
        0x1041 CL_DEVICE_IMAGE_MAX_ARRAY_SIZE "Most images in an array": Count, V1_2;
        0x104B CL_DEVICE_IMAGE_BASE_ADDRESS_ALIGNMENT "Alignment of base addresses" in "pixels": Count, IMAGE_FROM_BUFFER;
        0x104A CL_DEVICE_IMAGE_PITCH_ALIGNMENT "Alignment of rows" in "pixels": Count, IMAGE_FROM_BUFFER;
        0x1012 CL_DEVICE_IMAGE2D_MAX_HEIGHT "Greatest 2D height" in "pixels": Count;
        0x1011 CL_DEVICE_IMAGE2D_MAX_WIDTH "Greatest 2D width" in "pixels": Count;
        0x417F CL_DEVICE_PLANAR_YUV_MAX_HEIGHT_INTEL "Greatest planar YUV height" in "pixels": Count, INTEL_YUV;
        0x417E CL_DEVICE_PLANAR_YUV_MAX_WIDTH_INTEL "Greatest planar YUV width" in "pixels": Count, INTEL_YUV;
        0x1014 CL_DEVICE_IMAGE3D_MAX_HEIGHT "Greatest 3D height" in "pixels": Count;
        0x1013 CL_DEVICE_IMAGE3D_MAX_WIDTH "Greatest 3D width" in "pixels": Count;
        0x1015 CL_DEVICE_IMAGE3D_MAX_DEPTH "Greatest 3D depth" in "pixels": Count;
        0x100E CL_DEVICE_MAX_READ_IMAGE_ARGS "Most arguments to read": Count;
        0x100F CL_DEVICE_MAX_WRITE_IMAGE_ARGS "Most arguments to write": Count;
        0x104C CL_DEVICE_MAX_READ_WRITE_IMAGE_ARGS "Most arguments to read and write": Count, V2_0;
    }
    "Pipes" {
        0x1071 CL_DEVICE_PIPE_SUPPORT "Supported": Bool, V3_0;
        0x1055 CL_DEVICE_MAX_PIPE_ARGS "Most arguments": Count, V2_0;
        0x1056 CL_DEVICE_PIPE_MAX_ACTIVE_RESERVATIONS "Most active reservations": Count, V2_0;
        0x1057 CL_DEVICE_PIPE_MAX_PACKET_SIZE "Largest packet" in "B": Count, V2_0;
    }
    "Local and constant memory" {
        0x1022 CL_DEVICE_LOCAL_MEM_TYPE "Kind of local memory": Choice(LOCAL_MEMORY_TYPES);
        0x1023 CL_DEVICE_LOCAL_MEM_SIZE "Local memory" in "B": Count;
        0x4047 CL_DEVICE_LOCAL_MEM_SIZE_PER_COMPUTE_UNIT_AMD "Local memory of a compute unit" in "B": Count, AMD;
        0x4048 CL_DEVICE_LOCAL_MEM_BANKS_AMD "Banks of local memory": Count, AMD;
        0x4002 CL_DEVICE_REGISTERS_PER_BLOCK_NV "Registers of a work-group": Count, NVIDIA;
        0x1021 CL_DEVICE_MAX_CONSTANT_ARGS "Most constant arguments": Count;
        0x1020 CL_DEVICE_MAX_CONSTANT_BUFFER_SIZE "Largest constant buffer" in "B": Count;
        0x4033 CL_DEVICE_PREFERRED_CONSTANT_BUFFER_SIZE_AMD "Preferred constant buffer" in "B": Count, AMD;
        0x1069 CL_DEVICE_GENERIC_ADDRESS_SPACE_SUPPORT "Generic address space": Bool, V3_0;
        0x1017 CL_DEVICE_MAX_PARAMETER_SIZE "Room for a kernel's arguments" in "B": Count;
    }
    "Queues" {
        0x102A CL_DEVICE_QUEUE_PROPERTIES "Properties": Flags(QUEUE_PROPERTIES), Before(2, 0);
        0x102A CL_DEVICE_QUEUE_ON_HOST_PROPERTIES "Properties on the host": Flags(QUEUE_PROPERTIES), V2_0;
        0x1070 CL_DEVICE_DEVICE_ENQUEUE_CAPABILITIES "Enqueueing from the device": Flags(DEVICE_ENQUEUE), V3_0;
        0x104E CL_DEVICE_QUEUE_ON_DEVICE_PROPERTIES "Properties on the device": Flags(QUEUE_PROPERTIES), V2_0;
        0x104F CL_DEVICE_QUEUE_ON_DEVICE_PREFERRED_SIZE "Preferred size on the device" in "B": Count, V2_0;
        0x1050 CL_DEVICE_QUEUE_ON_DEVICE_MAX_SIZE "Largest size on the device" in "B": Count, V2_0;
        0x1051 CL_DEVICE_MAX_ON_DEVICE_QUEUES "Most queues on the device": Count, V2_0;
        0x1052 CL_DEVICE_MAX_ON_DEVICE_EVENTS "Most events on the device": Count, V2_0;
        0x418B CL_DEVICE_QUEUE_FAMILY_PROPERTIES_INTEL "Families": QueueFamilies, Extension("cl_intel_command_queue_families");
        0x12A9 CL_DEVICE_COMMAND_BUFFER_CAPABILITIES_KHR "Command buffers": Flags(COMMAND_BUFFERS), COMMAND_BUFFER;
        0x12AA CL_DEVICE_COMMAND_BUFFER_REQUIRED_QUEUE_PROPERTIES_KHR "Properties that command buffers need": Flags(QUEUE_PROPERTIES), COMMAND_BUFFER;
        0x12B0 CL_DEVICE_MUTABLE_DISPATCH_CAPABILITIES_KHR "Changes to recorded commands": Flags(MUTABLE_DISPATCH), Extension("cl_khr_command_buffer_mutable_dispatch");
        0x2031 CL_DEVICE_TERMINATE_CAPABILITY_KHR "Termination": Flags(TERMINATION), Extension("cl_khr_terminate_context");
        0x1048 CL_DEVICE_PREFERRED_INTEROP_USER_SYNC "Prefers that programs synchronise sharing": Bool, V1_2;
        0x1025 CL_DEVICE_PROFILING_TIMER_RESOLUTION "Profiling timer resolution" in "ns": Count;
        0x4036 CL_DEVICE_PROFILING_TIMER_OFFSET_AMD "Profiling timer offset" in "ns" [Individual]: Count, AMD;
    }
    "Execution" {
        0x1029 CL_DEVICE_EXECUTION_CAPABILITIES "Kinds of kernel": Flags(EXECUTION);
        0x1065 CL_DEVICE_NON_UNIFORM_WORK_GROUP_SUPPORT "Work-groups of unequal size": Bool, V3_0;
        0x1068 CL_DEVICE_WORK_GROUP_COLLECTIVE_FUNCTIONS_SUPPORT "Collective functions": Bool, V3_0;
        0x105D CL_DEVICE_SUB_GROUP_INDEPENDENT_FORWARD_PROGRESS "Sub-groups progress independently": Bool, V2_1;
        0x4049 CL_DEVICE_THREAD_TRACE_SUPPORTED_AMD "Thread trace": Bool, AMD;
        0x4005 CL_DEVICE_KERNEL_EXEC_TIMEOUT_NV "Kernels have a time limit" [Individual]: Bool, NVIDIA;
        0x4004 CL_DEVICE_GPU_OVERLAP_NV "Copies while a kernel runs": Bool, NVIDIA;
        0x4007 CL_DEVICE_ATTRIBUTE_ASYNC_ENGINE_COUNT_NV "Copy engines": Count, NVIDIA;
        0x404C CL_DEVICE_AVAILABLE_ASYNC_QUEUES_AMD "Asynchronous queues": Count, AMD;
        0x404D CL_DEVICE_MAX_REAL_TIME_COMPUTE_QUEUES_AMD "Most real-time queues": Count, AMD;
        0x404E CL_DEVICE_MAX_REAL_TIME_COMPUTE_UNITS_AMD "Most real-time compute units": Count, AMD;
        0x41EB CL_DEVICE_SUPPORTED_REGISTER_ALLOCATIONS_ARM "Register allocations": Counts, ARM_SCHEDULING;
        0x41EA CL_DEVICE_MAX_WARP_COUNT_ARM "Most warps in a compute unit": Count, ARM_SCHEDULING;
        0x105B CL_DEVICE_IL_VERSION "Intermediate languages": Words(' '), Either(&V2_1, &Extension("cl_khr_il_program"));
        0x1061 CL_DEVICE_ILS_WITH_VERSION "Intermediate language versions": NamedVersions, VERSIONED;
        0x40E0 CL_DEVICE_SPIR_VERSIONS "SPIR versions": Words(' '), Extension("cl_khr_spir");
        0x1049 CL_DEVICE_PRINTF_BUFFER_SIZE "Buffer for printf" in "B": Count, V1_2;
        0x103F CL_DEVICE_BUILT_IN_KERNELS "Built-in kernels": Words(';'), V1_2;
        0x1062 CL_DEVICE_BUILT_IN_KERNELS_WITH_VERSION "Built-in kernel versions": NamedVersions, VERSIONED;
        0x407E CL_DEVICE_ME_VERSION_INTEL "Motion estimation version": Count, Extension("cl_intel_advanced_motion_estimation");
        0x410B CL_DEVICE_AVC_ME_VERSION_INTEL "AVC motion estimation version": Count, INTEL_AVC;
        0x410C CL_DEVICE_AVC_ME_SUPPORTS_TEXTURE_SAMPLER_USE_INTEL "AVC estimation beside samplers": Bool, INTEL_AVC;
        0x410D CL_DEVICE_AVC_ME_SUPPORTS_PREEMPTION_INTEL "AVC estimation can be pre-empted": Bool, INTEL_AVC;
    }
    "Extensions" {
        0x1030 CL_DEVICE_EXTENSIONS "Extensions": Words(' ');
        0x1060 CL_DEVICE_EXTENSIONS_WITH_VERSION "Extension versions": NamedVersions, VERSIONED;
    }
};
