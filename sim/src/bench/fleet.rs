//! One site, through storing the past, an outage, steady work and questions.

use std::time::Duration;

use gpuinv_model::{text::counted, time::now_ms};
use gpuinv_program::note;
use tokio::time::{Instant, sleep};

use super::{
    Figures, Load,
    audit::Agents,
    command_line,
    feed::{Feed, Intake, watch_cost},
    process::Process,
    questions,
    site::Site,
    storage,
};

/// A server learns within a second of the samples that another has stored.
const SPREADING: Duration = Duration::from_secs(3);

pub(super) async fn measure(mut site: Site, load: Load) -> anyhow::Result<Figures> {
    let title = format!("{}, {}", counted(load.nodes as usize, "node"), site.describe());
    let (admin, joining) = (site.admin()?, site.joining().await?);
    let mut feed = Feed::new(Agents::start(&joining, load), load);
    note(&format!("{title}: storing the past"));
    let mut figures = feed.store_the_past(|| site.cpu_seconds()).await?;
    figures.extend(storage::measure(&site).await?);

    note(&format!("{title}: an outage"));
    let outage_ms = feed.next_ms();
    site.stop().await?;
    feed.give_until(now_ms())?;
    feed.intake.send()?;
    figures.insert("restart", site.resume().await?.as_secs_f64());
    figures.insert("catch_up", seconds_to_deliver(&mut feed).await?);
    figures.insert("catch_up_memory", site.memory_mib(Process::peak_rss_mib));
    feed.catch_up().await?;

    note(&format!("{title}: steady work, then questions"));
    let steady = async {
        sleep(load.interval * 2).await;
        Ok(watch_cost(load.window, || site.cpu_seconds(), || site.memory_mib(Process::rss_mib))
            .await)
    };
    let (cpu, memory) = feed.during(steady).await?;
    figures.extend([
        ("cpu", cpu),
        ("memory", memory),
        ("lag", seconds_to_deliver(&mut feed).await?),
    ]);
    // On a task of their own, so that making ticks does not hold the answers up.
    let asking = tokio::spawn(questions::measure(admin.clone(), joining, load));
    figures.extend(feed.during(async { asking.await? }).await?);
    let commanding = tokio::spawn(command_line::measure(admin.clone()));
    figures.extend(feed.during(async { commanding.await? }).await?);

    note(&format!("{title}: comparing what is stored with what was sent"));
    feed.intake.deliver().await?;
    sleep(SPREADING).await;
    figures.insert("unequal_nodes", feed.intake.unequal_nodes(&admin, outage_ms).await? as f64);
    Ok(figures)
}

async fn seconds_to_deliver(feed: &mut Feed<Agents>) -> anyhow::Result<f64> {
    let start = Instant::now();
    feed.intake.deliver().await?;
    Ok(start.elapsed().as_secs_f64())
}
