//! A seeded property test of the money: an agent keeps its own bill, while callers leave, time out
//! and retry at random points.

use std::collections::HashMap;
use std::io::Read;
use std::sync::Arc;
use std::thread;
use std::time::Duration;

use fastrand::Rng;
use parking_lot::Mutex;

use crate::support::*;

const CALLERS: u64 = 6;
const REQUESTS_EACH: u64 = 15;
/// What both the agent and Usher count for the one prompt, so the input adds no error.
const INPUT: u64 = 9;
const WORDS: u64 = 6;

/// What the agent charged for one call.
#[derive(Clone)]
struct Item {
    request: u64,
    output: u64,
    cap: Option<u64>,
    is_stream: bool,
}

/// By Usher's id of the request.
type Bill = Arc<Mutex<HashMap<String, Item>>>;

/// It reasons unseen before it writes, honours its cap, and bills nothing for a server error.
fn billing_agent(bill: Bill) -> Agent {
    Agent::new(move |call, wire| {
        let request = call.json();
        let number = request["seed"].as_u64().unwrap();
        let mut rng = Rng::with_seed(!number);
        if rng.u8(..10) == 0 {
            return wire.reply(500, "", "");
        }
        let cap = request["max_tokens"].as_u64();
        let output = (WORDS + rng.u64(..3000)).min(cap.unwrap_or(u64::MAX));
        let is_stream = request["stream"] == true;
        let item = Item { request: number, output, cap, is_stream };
        let id = call.headers["x-usher-request-id"].clone();
        assert!(bill.lock().insert(id, item).is_none());
        let stalls = rng.u8(..8) == 0;
        let mut pause = |most| thread::sleep(Duration::from_millis(rng.u64(..most)));
        pause(20);
        if !is_stream {
            return wire.answer(call, usage(INPUT, output));
        }
        wire.start_stream("");
        for word in 0..WORDS {
            wire.event(chunk(" word"));
            pause(if stalls && word == 1 { 400 } else { 3 });
        }
        wire.event(json!({"choices": [{"index": 0, "delta": {}, "finish_reason": "stop"}]}));
        pause(if stalls { 200 } else { 5 });
        wire.event(json!({"choices": [], "usage": usage(INPUT, output)}));
        wire.finish_stream();
    })
}

/// What one caller knows of one request.
struct Sent {
    number: u64,
    own_cap: Option<u64>,
    is_keyed: bool,
    /// Whether it heard every try out, as far as `finish_reason`.
    saw_every_end: bool,
    statuses: Vec<String>,
}

/// Sends one request up to three times, as a client with a short timeout does.
fn send(usher: &Usher, number: u64) -> Sent {
    let mut rng = Rng::with_seed(number);
    let own_cap = rng.bool().then(|| rng.u64(WORDS..4000));
    let fields = json!({"seed": number, "stream": rng.bool(), "max_tokens": own_cap});
    let body = ask_with("hello", fields).to_string();
    let is_keyed = rng.u8(..4) == 0;
    let key = if is_keyed { format!("idempotency-key: {number}\r\n") } else { String::new() };
    let mut sent = Sent { number, own_cap, is_keyed, saw_every_end: true, statuses: Vec::new() };
    for _ in 0..rng.u8(1..=3) {
        let headers = format!("{key}connection: close\r\ncontent-length: {}", body.len());
        let mut socket = usher.send_raw(&headers, &body);
        let leaves_at = match rng.u8(..4) {
            0 => {
                socket.set_read_timeout(Some(Duration::from_millis(rng.u64(1..30)))).unwrap();
                "[DONE]"
            }
            1 => " word",
            2 => "\"stop\"",
            _ => "[DONE]",
        };
        let mut heard = String::new();
        let mut piece = [0; 4096];
        while let Ok(length @ 1..) = socket.read(&mut piece) {
            heard.push_str(&String::from_utf8_lossy(&piece[..length]));
            if heard.contains(leaves_at) {
                break;
            }
        }
        sent.saw_every_end &= heard.contains("\"stop\"");
        sent.statuses.extend(heard.split(' ').nth(1).map(str::to_owned));
    }
    sent
}

/// Runs the callers against a budget of `tokens`, and checks the ledger against the bill.
fn reconcile(seed: u64, tokens: u64) -> (Vec<Sent>, Vec<Item>) {
    let bill = Bill::default();
    let agent = billing_agent(Arc::clone(&bill));
    let policy = simple(&agent, &format!("budget: {{tokens: {tokens}, per: lifetime}}"), PRICE);
    // This is no test of health, so server errors must not take the agent out.
    let usher = Usher::start(&(policy + "health: {failures: 1000}"));
    let sent: Vec<Sent> = thread::scope(|scope| {
        let usher = &usher;
        let callers = (0..CALLERS).map(|caller| {
            let first = (seed * CALLERS + caller) * REQUESTS_EACH;
            scope.spawn(move || (first..first + REQUESTS_EACH).map(|n| send(usher, n)).collect())
        });
        let callers: Vec<thread::ScopedJoinHandle<'_, Vec<Sent>>> = callers.collect();
        callers.into_iter().flat_map(|caller| caller.join().unwrap()).collect()
    });
    let rows = usher.stop(rustix::process::Signal::TERM).calls();

    let bill = bill.lock().clone();
    let count = |row: &Value, name: &str| row[name].as_u64().unwrap();
    let charge = |row: &Value| count(row, "input_tokens") + count(row, "output_tokens");
    let mut underestimated = 0;
    for (id, item) in &bill {
        let own: Vec<&Value> = rows.iter().filter(|row| row["root"] == **id).collect();
        let [row] = own[..] else { panic!("seed {seed}: {id} has the rows {own:?}") };
        let request = sent.iter().find(|sent| sent.number == item.request).unwrap();
        if row["estimated"] == false {
            assert_eq!(charge(row), INPUT + item.output, "seed {seed}: {row}");
            continue;
        }
        let could_be_had = !item.is_stream || request.is_keyed || request.saw_every_end;
        assert!(!could_be_had, "seed {seed}: {row}");
        assert!(count(row, "output_tokens") <= item.cap.unwrap_or(u64::MAX), "seed {seed}: {row}");
        underestimated += (INPUT + item.output).saturating_sub(charge(row));
    }
    for row in rows.iter().filter(|row| !bill.contains_key(row["root"].as_str().unwrap())) {
        assert!(charge(row) == 0 || row["estimated"] == true, "seed {seed}: {row}");
    }
    for keyed in sent.iter().filter(|sent| sent.is_keyed) {
        let runs = bill.values().filter(|item| item.request == keyed.number).count();
        assert!(runs <= 1, "seed {seed}: request {} ran {runs} times", keyed.number);
    }
    let billed: u64 = bill.values().map(|item| INPUT + item.output).sum();
    assert!(rows.iter().map(charge).sum::<u64>() <= tokens, "seed {seed}");
    assert!(billed <= tokens + underestimated, "seed {seed}: {billed} billed");
    (sent, bill.into_values().collect())
}

#[test]
fn the_ledger_equals_the_agents_bill_and_a_budget_near_its_end_holds() {
    for seed in 1..=2 {
        let (sent, bill) = reconcile(seed, 60_000);
        assert!(sent.iter().any(|sent| sent.statuses.contains(&"402".to_owned())));
        assert!(bill.iter().map(|item| item.output).sum::<u64>() > 40_000);
    }
}

#[test]
fn a_budget_with_room_changes_no_request_and_no_status() {
    let (sent, bill) = reconcile(3, 1_000_000_000);
    for item in &bill {
        let request = sent.iter().find(|sent| sent.number == item.request).unwrap();
        assert_eq!(item.cap, request.own_cap);
    }
    let statuses: Vec<&String> = sent.iter().flat_map(|sent| &sent.statuses).collect();
    assert!(
        statuses.len() > 50
            && statuses.iter().all(|status| ["200", "502"].contains(&status.as_str()))
    );
}
