//! Agents and clients leave a server that has frozen.

use gpuinv_drivers::{wait_for, wait_until};

use super::proxy::{Proxy, Wire};
use crate::support::Site;

/// Two ways to one server. A stalled one still accepts connections, as a frozen server's kernel does.
fn two_ways(flags: &[&str]) -> (Site, [Proxy; 2]) {
    let mut site = Site::new();
    site.start_server_with(flags);
    let proxies = [(); 2].map(|()| Proxy::to(site.address.clone().unwrap()));
    site.address = Some(format!("{},{}", proxies[0].address, proxies[1].address));
    (site, proxies)
}

#[test]
fn an_agent_and_the_command_line_move_on_with_and_without_tls() {
    for flags in [&[][..], &["--insecure"]] {
        let (site, proxies) = two_ways(flags);
        site.machine.add_nvidia_gpu("0000:3b:00.0");
        let agent = site.start_agent(&site.machine, "gpu1");
        let way_in_use = || {
            let log = agent.log();
            let address = log.rsplit_once("reporting to ")?.1.split_once(' ')?.0;
            proxies.iter().position(|proxy| proxy.address == address)
        };
        // Each way freezes in turn, so the command line meets a frozen one first.
        for temp in [60, 70] {
            let frozen = wait_for("the agent to report", way_in_use);
            proxies[frozen].set(Wire::Stalled);
            site.machine.set("/nvml/gpus/0/temp", temp);
            site.rows_when(&["gpus"], |gpus| gpus.iter().any(|gpu| gpu["temp"] == temp));
            wait_until("the agent to say that it has moved", || way_in_use() == Some(1 - frozen));
            proxies[frozen].set(Wire::Whole);
        }
        assert_eq!(site.rows(&["nodes"])[0]["lost_messages"], 0);
    }
}
