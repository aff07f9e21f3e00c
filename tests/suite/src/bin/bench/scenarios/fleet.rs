use std::time::Instant;

use crate::Options;
use crate::crowd::Crowd;
use crate::measure::{load, memory, peak_memory, sockets};
use crate::report::{Figure, Sheet};
use crate::site;

const REPLICA: &str = "cloudseed-0";
const ROWS: [&str; 6] = [
    "From a cold start until all are Ready",
    "Peak private memory meanwhile",
    "Private memory",
    "Idle CPU",
    "Sockets",
    "One Node joins (median)",
];

pub async fn run(options: &Options, sheet: &mut Sheet) {
    let (few, many) = options.size((100, 1000), (3, 30));
    let before = measure(options, &Crowd::new(few).await).await;
    let crowd = Crowd::new(many).await;
    let after = measure(options, &crowd).await;
    for ((what, before), after) in ROWS.into_iter().zip(before).zip(after) {
        sheet.growth(format!("{what}, from {few} to {many} configs"), before, after, (many / few) as f64);
    }
    let further = |row: usize| after[row].minus(before[row]).per(many - few);
    sheet.figure("Private memory for one more config in Shadow mode", further(2), Some(Figure::bytes(300 << 10)));
    sheet.figure("Idle CPU for one more config in Shadow mode", further(3), None);
    sheet.note(crowd.caveat());
}

async fn measure(options: &Options, crowd: &Crowd) -> [Figure; ROWS.len()] {
    let mut ready = crowd.served_by(REPLICA).await;
    let started = Instant::now();
    let operator = site::operator(&crowd.world, options, REPLICA).await;
    let (all_ready, peak) = peak_memory(&operator, ready.next(crowd.configs)).await;

    let idle = load(&operator, crowd.idle_until(Instant::now() + options.resync())).await;
    let (memory, sockets) = (memory(&operator), sockets(&operator));
    let join = crowd.neighbour.join_time(crowd.neighbour.add_servers("late", options.size(21, 3))).await;
    [Figure::time(all_ready - started), peak, memory, idle, sockets, join]
}
