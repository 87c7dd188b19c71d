//! Every feature, one to a row. The names are likwid's, so that its users' scripts carry over.
//!
//! `name "unit" "help": getter, setting;`

use super::{
    Feature,
    Getter::{Gpu, Node, Unreadable},
    Setting::*,
    calls,
    readers::*,
};

macro_rules! features {
    (@setting) => { None };
    (@setting $setting:expr) => { Some($setting) };
    ($($name:ident $unit:literal $help:literal: $getter:expr $(, $setting:expr)?;)*) => {
        &[$(Feature {
            name: stringify!($name),
            unit: $unit,
            help: $help,
            getter: $getter,
            setting: features!(@setting $($setting)?),
        }),*]
    };
}

pub(crate) const FEATURES: &[Feature] = features! {
    // The node
    device_count "" "GPUs that the driver counts": Node(|nvml| nvml.device_count().map(count));
    devices_available "" "Indices of the GPUs that can be opened": Node(available);

    // Clocks
    gfx_clock_cur "MHz" "Graphics clock now": Gpu(|gpu| calls::current_clock(gpu, GRAPHICS).map(count));
    gfx_clock_app_target "MHz" "Graphics clock to run programs at": Gpu(|gpu| calls::clock(gpu, GRAPHICS, APP_TARGET).map(count)), GraphicsTarget;
    gfx_clock_app_default "MHz" "Graphics clock to run programs at, by default": Gpu(|gpu| calls::clock(gpu, GRAPHICS, APP_DEFAULT).map(count));
    gfx_clock_boost_max "MHz" "Graphics clock at the board's highest boost": Gpu(|gpu| calls::clock(gpu, GRAPHICS, BOOST_MAX).map(count));
    sm_clock_cur "MHz" "SM clock now": Gpu(|gpu| calls::current_clock(gpu, SM).map(count));
    sm_clock_app_target "MHz" "SM clock to run programs at": Gpu(|gpu| calls::clock(gpu, SM, APP_TARGET).map(count)), GraphicsTarget;
    sm_clock_app_default "MHz" "SM clock to run programs at, by default": Gpu(|gpu| calls::clock(gpu, SM, APP_DEFAULT).map(count));
    sm_clock_boost_max "MHz" "SM clock at the board's highest boost": Gpu(|gpu| calls::clock(gpu, SM, BOOST_MAX).map(count));
    dram_clock_cur "MHz" "Memory clock now": Gpu(|gpu| calls::current_clock(gpu, MEMORY).map(count));
    dram_clock_app_target "MHz" "Memory clock to run programs at": Gpu(|gpu| calls::clock(gpu, MEMORY, APP_TARGET).map(count)), MemoryTarget;
    dram_clock_app_default "MHz" "Memory clock to run programs at, by default": Gpu(|gpu| calls::clock(gpu, MEMORY, APP_DEFAULT).map(count));
    dram_clock_boost_max "MHz" "Memory clock at the board's highest boost": Gpu(|gpu| calls::clock(gpu, MEMORY, BOOST_MAX).map(count));
    video_clock_cur "MHz" "Video clock now": Gpu(|gpu| calls::current_clock(gpu, VIDEO).map(count));
    video_clock_app_target "MHz" "Video clock to run programs at": Gpu(|gpu| calls::clock(gpu, VIDEO, APP_TARGET).map(count));
    video_clock_app_default "MHz" "Video clock to run programs at, by default": Gpu(|gpu| calls::clock(gpu, VIDEO, APP_DEFAULT).map(count));
    video_clock_boost_max "MHz" "Video clock at the board's highest boost": Gpu(|gpu| calls::clock(gpu, VIDEO, BOOST_MAX).map(count));

    // The current performance level
    pstate_cur "" "Performance state, from 0 (fastest) to 15": Gpu(|gpu| pstate(gpu).map(count));
    perf_state "" "Performance level, or the state where the driver names no level": Gpu(|gpu| level(gpu, "perf").or_else(|_| pstate(gpu)).map(count));
    nvclock "MHz" "The level's graphics clock": Gpu(|gpu| level(gpu, "nvclock").map(count));
    nvclockmin "MHz" "The level's lowest graphics clock; setting it locks the clock": Gpu(|gpu| level(gpu, "nvclockmin").map(count)), Floor(GRAPHICS);
    nvclockmax "MHz" "The level's highest graphics clock; setting it locks the clock": Gpu(|gpu| level(gpu, "nvclockmax").map(count)), Ceiling(GRAPHICS);
    nvclockeditable "" "Whether the level's graphics clock takes an offset": Gpu(|gpu| level(gpu, "nvclockeditable").map(flag));
    memclock "MHz" "The level's memory clock": Gpu(|gpu| level(gpu, "memclock").map(count));
    memclockmin "MHz" "The level's lowest memory clock; setting it locks the clock": Gpu(|gpu| level(gpu, "memclockmin").map(count)), Floor(MEMORY);
    memclockmax "MHz" "The level's highest memory clock; setting it locks the clock": Gpu(|gpu| level(gpu, "memclockmax").map(count)), Ceiling(MEMORY);
    memclockeditable "" "Whether the level's memory clock takes an offset": Gpu(|gpu| level(gpu, "memclockeditable").map(flag));
    memtransferrate "MHz" "The level's memory transfer rate": Gpu(|gpu| level(gpu, "memtransferrate").map(count));
    memtransferratemin "MHz" "The level's lowest memory transfer rate": Gpu(|gpu| level(gpu, "memtransferratemin").map(count));
    memtransferratemax "MHz" "The level's highest memory transfer rate": Gpu(|gpu| level(gpu, "memtransferratemax").map(count));
    memtransferrateeditable "" "Whether the level's memory transfer rate takes an offset": Gpu(|gpu| level(gpu, "memtransferrateeditable").map(flag));

    // Power
    power_usage "W" "Power draw; on recent GPUs the mean of a second": Gpu(|gpu| gpu.power_usage().map(thousandths));
    power_instant "W" "Power draw at this moment": Gpu(|gpu| instant_milliwatts(gpu).map(thousandths));
    energy "J" "Energy used since the driver loaded": Gpu(|gpu| gpu.total_energy_consumption().map(thousandths));
    power_limit_cur "W" "Power limit that is set": Gpu(|gpu| gpu.power_management_limit().map(thousandths)), PowerLimit;
    power_limit_enf "W" "Power limit in force, the lowest of all limits": Gpu(|gpu| gpu.enforced_power_limit().map(thousandths));
    power_limit_default "W" "Power limit at start": Gpu(|gpu| gpu.power_management_limit_default().map(thousandths));
    power_limit_min "W" "Lowest power limit that can be set": Gpu(|gpu| gpu.power_management_limit_constraints().map(|range| thousandths(range.min_limit)));
    power_limit_max "W" "Highest power limit that can be set": Gpu(|gpu| gpu.power_management_limit_constraints().map(|range| thousandths(range.max_limit)));

    // Heat
    temp_gpu_cur "°C" "Temperature of the GPU": Gpu(|gpu| calls::temperature(gpu, GPU_SENSOR).map(count));
    fan_speed "%" "Speed that the first fan is to run at": Gpu(|gpu| gpu.fan_speed(0).map(count));
    temp_thresh_shut "°C" "Temperature at which the GPU shuts down": Gpu(|gpu| calls::threshold(gpu, SHUTDOWN).map(count)), Threshold(SHUTDOWN);
    temp_thresh_slow "°C" "Temperature at which the hardware slows down": Gpu(|gpu| calls::threshold(gpu, SLOWDOWN).map(count)), Threshold(SLOWDOWN);
    temp_thresh_mem_max "°C" "Memory temperature at which the driver slows the GPU": Gpu(|gpu| calls::threshold(gpu, MEMORY_MAX).map(count)), Threshold(MEMORY_MAX);
    temp_thresh_gpu_max "°C" "Temperature at which clocks may fall below the base clock": Gpu(|gpu| calls::threshold(gpu, GPU_MAX).map(count)), Threshold(GPU_MAX);
    temp_thresh_acou_min "°C" "Lowest target temperature that can be set": Gpu(|gpu| calls::threshold(gpu, ACOUSTIC_MIN).map(count)), Threshold(ACOUSTIC_MIN);
    temp_thresh_acou_cur "°C" "Target temperature, which bounds the noise of the fans": Gpu(|gpu| calls::threshold(gpu, ACOUSTIC).map(count)), Threshold(ACOUSTIC);
    temp_thresh_acou_max "°C" "Highest target temperature that can be set": Gpu(|gpu| calls::threshold(gpu, ACOUSTIC_MAX).map(count)), Threshold(ACOUSTIC_MAX);
    temp_thresh_gps_cur "°C" "Threshold of the driver's GPS power steering": Gpu(|gpu| calls::threshold(gpu, GPS).map(count)), Threshold(GPS);

    // A time stamp, and the total time for which the clocks were held down
    gpu_perf_pol_power "us:ns" "Time stamp, and time slowed by the power limit": Gpu(|gpu| violation(gpu, POWER));
    gpu_perf_pol_therm "us:ns" "Time stamp, and time slowed by heat": Gpu(|gpu| violation(gpu, THERMAL));
    gpu_perf_pol_syncboost "us:ns" "Time stamp, and time slowed to match other GPUs": Gpu(|gpu| violation(gpu, SYNC_BOOST));
    gpu_perf_pol_boardlimit "us:ns" "Time stamp, and time slowed by the board's limit": Gpu(|gpu| violation(gpu, BOARD_LIMIT));
    gpu_perf_pol_lowutil "us:ns" "Time stamp, and time slowed for lack of work": Gpu(|gpu| violation(gpu, LOW_UTILIZATION));
    gpu_perf_pol_reliab "us:ns" "Time stamp, and time slowed by the voltage limit": Gpu(|gpu| violation(gpu, RELIABILITY));
    gpu_perf_pol_totalapp "us:ns" "Time stamp, and time held below the application clocks": Gpu(|gpu| violation(gpu, BELOW_APP_CLOCKS));
    gpu_perf_pol_totalbase "us:ns" "Time stamp, and time held below the base clocks": Gpu(|gpu| violation(gpu, BELOW_BASE_CLOCKS));

    // Load
    gpu_usage "%" "Share of time in which a kernel ran": Gpu(|gpu| gpu.utilization_rates().map(|rates| count(rates.gpu)));
    dram_bw_usage "%" "Share of time in which memory was read or written": Gpu(|gpu| gpu.utilization_rates().map(|rates| count(rates.memory)));
    encoder_usage "%" "Load of the video encoder": Gpu(|gpu| calls::encoder_usage(gpu).map(|(percent, _)| count(percent)));
    decoder_usage "%" "Load of the video decoder": Gpu(|gpu| calls::decoder_usage(gpu).map(|(percent, _)| count(percent)));
    jpg_usage "%" "Load of the JPEG decoder": Gpu(|gpu| calls::jpeg_usage(gpu).map(|(percent, _)| count(percent)));
    ofa_usage "%" "Load of the optical flow accelerator": Gpu(|gpu| calls::optical_flow_usage(gpu).map(|(percent, _)| count(percent)));
    encoder_cap_h264 "%" "Free capacity for encoding H.264": Gpu(|gpu| calls::encoder_capacity(gpu, H264).map(count));
    encoder_cap_hevc "%" "Free capacity for encoding HEVC": Gpu(|gpu| calls::encoder_capacity(gpu, HEVC).map(count));
    encoder_cap_av1 "%" "Free capacity for encoding AV1": Gpu(|gpu| calls::encoder_capacity(gpu, AV1).map(count));

    // The board and its bus
    multi_gpu "" "Whether the board holds several GPUs": Gpu(|gpu| calls::multi_gpu_board(gpu).map(flag));
    gom_cur "" "Operation mode: all_on, compute or low_dp": Gpu(|gpu| calls::operation_mode(gpu).map(|(mode, _)| named(mode, OPERATION_MODES))), OperationMode;
    gom_pend "" "Operation mode after the next reboot": Gpu(|gpu| calls::operation_mode(gpu).map(|(_, mode)| named(mode, OPERATION_MODES))), OperationMode;
    dram_bus_width "bit" "Width of the memory bus": Gpu(|gpu| gpu.memory_bus_width().map(count));
    bus_type "" "Kind of bus: pci, pcie, fpci or agp": Gpu(|gpu| calls::bus_type(gpu).map(|kind| named(kind, BUS_TYPES)));
    pci_bar1_total "B" "Size of the window through which the host reaches GPU memory": Gpu(|gpu| gpu.bar1_memory_info().map(|bar| count(bar.total)));
    pci_bar1_used "B" "Used part of the window through which the host reaches GPU memory": Gpu(|gpu| gpu.bar1_memory_info().map(|bar| count(bar.used)));
    pci_bar1_free "B" "Free part of the window through which the host reaches GPU memory": Gpu(|gpu| gpu.bar1_memory_info().map(|bar| count(bar.free)));
    pcie_link_gen_cur "" "PCIe generation in use": Gpu(|gpu| gpu.current_pcie_link_gen().map(count));
    pcie_link_gen_gpu_max "" "Highest PCIe generation of the GPU": Gpu(|gpu| calls::gpu_max_pcie_generation(gpu).map(count));
    pcie_link_gen_sys_max "" "Highest PCIe generation of the GPU in this slot": Gpu(|gpu| gpu.max_pcie_link_gen().map(count));
    pcie_link_width_cur "" "PCIe lanes in use": Gpu(|gpu| gpu.current_pcie_link_width().map(count));
    pcie_link_width_sys_max "" "Most PCIe lanes of the GPU in this slot": Gpu(|gpu| gpu.max_pcie_link_width().map(count));
    pcie_link_rate_cur "MT/s" "Transfer rate of a PCIe lane now": Gpu(|gpu| calls::pcie_speed(gpu).map(count));
    pcie_link_rate_max "MT/s" "Highest transfer rate of a PCIe lane": Gpu(|gpu| max_pcie_rate(gpu).map(count));
    pcie_throughput_tx "KB/s" "Sent over PCIe, measured for 20 ms": Gpu(|gpu| calls::pcie_throughput(gpu, SENT).map(count));
    pcie_throughput_rx "KB/s" "Received over PCIe, measured for 20 ms": Gpu(|gpu| calls::pcie_throughput(gpu, RECEIVED).map(count));
    pcie_replay_counter "" "PCIe packets that were sent again": Gpu(|gpu| gpu.pcie_replay_counter().map(count));

    // Error correction
    ecc_enabled_cur "" "Whether ECC is on": Gpu(|gpu| calls::ecc_mode(gpu).map(|(mode, _)| flag(mode))), Ecc;
    ecc_enabled_pend "" "Whether ECC is on after the next reset": Gpu(|gpu| calls::ecc_mode(gpu).map(|(_, mode)| flag(mode))), Ecc;
    ecc_enabled_default "" "Whether ECC is on as the card is sold": Gpu(|gpu| calls::default_ecc_mode(gpu).map(flag));
    ecc_dram_volatile_corr_err_count "" "Corrected errors in memory since the driver loaded": Gpu(|gpu| calls::memory_errors(gpu, CORRECTED, VOLATILE, DRAM).map(count));
    ecc_dram_volatile_uncorr_err_count "" "Uncorrected errors in memory since the driver loaded": Gpu(|gpu| calls::memory_errors(gpu, UNCORRECTED, VOLATILE, DRAM).map(count));
    ecc_dram_aggregate_corr_err_count "" "Corrected errors in memory in the card's life": Gpu(|gpu| calls::memory_errors(gpu, CORRECTED, AGGREGATE, DRAM).map(count));
    ecc_dram_aggregate_uncorr_err_count "" "Uncorrected errors in memory in the card's life": Gpu(|gpu| calls::memory_errors(gpu, UNCORRECTED, AGGREGATE, DRAM).map(count));
    ecc_l1_volatile_corr_err_count "" "Corrected errors in the L1 cache since the driver loaded": Gpu(|gpu| calls::memory_errors(gpu, CORRECTED, VOLATILE, L1_CACHE).map(count));
    ecc_l1_volatile_uncorr_err_count "" "Uncorrected errors in the L1 cache since the driver loaded": Gpu(|gpu| calls::memory_errors(gpu, UNCORRECTED, VOLATILE, L1_CACHE).map(count));
    ecc_l1_aggregate_corr_err_count "" "Corrected errors in the L1 cache in the card's life": Gpu(|gpu| calls::memory_errors(gpu, CORRECTED, AGGREGATE, L1_CACHE).map(count));
    ecc_l1_aggregate_uncorr_err_count "" "Uncorrected errors in the L1 cache in the card's life": Gpu(|gpu| calls::memory_errors(gpu, UNCORRECTED, AGGREGATE, L1_CACHE).map(count));
    ecc_l2_volatile_corr_err_count "" "Corrected errors in the L2 cache since the driver loaded": Gpu(|gpu| calls::memory_errors(gpu, CORRECTED, VOLATILE, L2_CACHE).map(count));
    ecc_l2_volatile_uncorr_err_count "" "Uncorrected errors in the L2 cache since the driver loaded": Gpu(|gpu| calls::memory_errors(gpu, UNCORRECTED, VOLATILE, L2_CACHE).map(count));
    ecc_l2_aggregate_corr_err_count "" "Corrected errors in the L2 cache in the card's life": Gpu(|gpu| calls::memory_errors(gpu, CORRECTED, AGGREGATE, L2_CACHE).map(count));
    ecc_l2_aggregate_uncorr_err_count "" "Uncorrected errors in the L2 cache in the card's life": Gpu(|gpu| calls::memory_errors(gpu, UNCORRECTED, AGGREGATE, L2_CACHE).map(count));
    ecc_reg_volatile_corr_err_count "" "Corrected errors in registers since the driver loaded": Gpu(|gpu| calls::memory_errors(gpu, CORRECTED, VOLATILE, REGISTERS).map(count));
    ecc_reg_volatile_uncorr_err_count "" "Uncorrected errors in registers since the driver loaded": Gpu(|gpu| calls::memory_errors(gpu, UNCORRECTED, VOLATILE, REGISTERS).map(count));
    ecc_reg_aggregate_corr_err_count "" "Corrected errors in registers in the card's life": Gpu(|gpu| calls::memory_errors(gpu, CORRECTED, AGGREGATE, REGISTERS).map(count));
    ecc_reg_aggregate_uncorr_err_count "" "Uncorrected errors in registers in the card's life": Gpu(|gpu| calls::memory_errors(gpu, UNCORRECTED, AGGREGATE, REGISTERS).map(count));
    ecc_all_volatile_count_clear "" "Set to 1 to clear the error counts since the driver loaded": Unreadable, ClearEccCounts(VOLATILE);
    ecc_all_aggregate_count_clear "" "Set to 1 to clear the error counts of the card's life": Unreadable, ClearEccCounts(AGGREGATE);
};
