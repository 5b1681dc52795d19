//! The gateway is killed again and again while tasks and workflows' runs go through it.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::thread::sleep;
use std::time::Duration;

use parking_lot::Mutex;
use rustix::process::Signal;

use crate::support::*;

const TASKS: usize = 200;
const KILLS: usize = 20;
const TARGETS: [&str; 5] = ["risky", "flow", "safe", "flow", "travel"];
const STEPS: [&str; 4] = [
    "read: {agent: safe, input: '{{input}} read'}",
    "pay: {needs: read, agent: risky, input: '{{input}} pay', lock: '{{read}}'}",
    "book: {needs: read, agent: travel, input: '{{input}} book'}",
    "tell: {needs: [pay, book], agent: [risky, backup], merge: all, input: '{{input}} tell'}",
];

/// How often each agent was sent each text. Every call has a text of its own.
type Served = Arc<Mutex<HashMap<(String, String), usize>>>;

fn agents(served: &Served) -> (Agent, Agent) {
    let (by_chat, by_a2a) = (Arc::clone(served), Arc::clone(served));
    let chat = Agent::playing(move |model, text| {
        *by_chat.lock().entry((model.into(), text.into())).or_default() += 1;
        sleep(Duration::from_millis(fastrand::u64(..40)));
        Ok(format!("lock {}", text.len() % 3))
    });
    let a2a = Agent::a2a(false, move |method, params, wire| {
        let Some(text) = params["message"]["parts"][0]["text"].as_str() else {
            let is_done = method == "GetTask" && fastrand::bool();
            return wire.result(task(if is_done { "COMPLETED" } else { "WORKING" }, "Booked"));
        };
        *by_a2a.lock().entry(("travel".into(), text.into())).or_default() += 1;
        wire.result(json!({"task": task("SUBMITTED", "")}));
    });
    (chat, a2a)
}

/// `None` if the gateway died before it answered.
fn submit(address: &str, number: usize, hook: &str) -> Option<String> {
    let request =
        Usher::client().post(format!("http://{address}/v1/chat/completions")).bearer_auth(KEY);
    let request = request.header(BACKGROUND.0, BACKGROUND.1).header("x-usher-callback-url", hook);
    let body = to(TARGETS[number % TARGETS.len()], &format!("job {number}"));
    let reply = request.header("idempotency-key", number).json(&body).send().ok()?;
    let (status, task) = (reply.status(), reply.json::<Value>().ok()?);
    assert_eq!(status, 202, "{task}");
    Some(task["id"].as_str().unwrap().to_owned())
}

#[test]
fn no_task_is_lost_or_charged_twice_and_no_side_effect_is_repeated() {
    let (served, hook) = (Served::default(), Agent::new(|_, wire| wire.reply(200, "", "")));
    let (chat, a2a) = agents(&served);
    let more = format!(
        "  travel: {{a2a: {{url: '{}'}}, price: {{per_call: 1}}}}\n{}\
         tasks: {{callbacks: {{hosts: ['{}'], secret: {KEY}}}}}",
        a2a.url(),
        flow(&STEPS),
        hook.address
    );
    let mut usher =
        Usher::start(&cast(&chat, &["safe idempotent: true", "risky", "backup"], &more));

    // A caller that got no answer sends again, with the same key.
    let (mut ids, mut random) = (Vec::new(), fastrand::Rng::with_seed(6));
    for round in 1..=KILLS {
        let (address, quota, before) =
            (usher.address.clone(), TASKS * round / KILLS, served.lock().len());
        let sending = || {
            while let Some(id) =
                (ids.len() < quota).then(|| submit(&address, ids.len(), &hook.url())).flatten()
            {
                ids.push(id);
            }
        };
        // By calls and not by the clock, so that a slow machine is also killed in mid-work.
        let (calls, delay) = (random.usize(1..30), Duration::from_micros(random.u64(..20_000)));
        let project = std::thread::scope(|scope| {
            let sender = scope.spawn(sending);
            while served.lock().len() < before + calls
                && !(sender.is_finished() && served.lock().len() >= before + 10)
            {
                sleep(Duration::from_millis(1));
            }
            sleep(delay);
            usher.stop(Signal::KILL)
        });
        usher = Usher::serve(project);
    }
    while ids.len() < TASKS {
        ids.push(submit(&usher.address, ids.len(), &hook.url()).unwrap());
    }

    // A person vouches for each call that is in doubt, so nothing that could be unsafe is sent again.
    let mut decisions = 0;
    eventually(|| {
        for task in usher.read("tasks?state=needs_decision&limit=500")["tasks"].as_array().unwrap()
        {
            usher.act(task["id"].as_str().unwrap(), "input", "use: checked").ok();
            decisions += 1;
        }
        let counts = usher.read("tasks")["counts"].clone();
        assert!(counts["failed"].is_null(), "{:#}", usher.read("tasks?state=failed"));
        counts == json!({"completed": TASKS})
    });
    let tasks: Vec<Value> = ids.iter().map(|id| usher.task(id)).collect();
    eventually(|| {
        let posts: Vec<Value> = hook.calls().iter().map(|post| post.json()).collect();
        tasks.iter().all(|task| posts.contains(task))
    });

    let (served, ledger) = (served.lock(), usher.json(&["usage", "calls", "--limit", "5000"]));
    let charges: Vec<&Value> =
        ledger["calls"].as_array().unwrap().iter().filter(|row| row["cost_usd"] != "0").collect();
    let mut tally = BTreeMap::<&str, usize>::new();
    for (number, task) in tasks.iter().enumerate() {
        let own: Vec<_> = charges.iter().filter(|row| row["root"] == task["request_id"]).collect();
        assert_eq!(task["cost_usd"].as_str().unwrap_or("0"), own.len().to_string(), "{task:#}");
        let steps = task["steps"].as_array().unwrap();
        let steps = steps.iter().map(|step| (format!(" {}", step["name"].as_str().unwrap()), step));
        for (suffix, holder) in steps.chain([(String::new(), task)]) {
            for call in holder["calls"].as_array().unwrap() {
                let (agent, requests) =
                    (call["agent"].as_str().unwrap(), call["request_ids"].to_string());
                let sent = served
                    .get(&(agent.into(), format!("job {number}{suffix}")))
                    .copied()
                    .unwrap_or(0);
                let rows: Vec<_> = own
                    .iter()
                    .filter(|row| requests.contains(&row["id"].as_str().unwrap()[..36]))
                    .collect();
                let finished = rows.iter().filter(|row| row["outcome"] == "ok").count();
                assert!(
                    finished <= sent && sent <= rows.len(),
                    "{sent} sent, and charged {rows:#?}"
                );
                assert!(agent == "safe" || rows.len() <= 1, "charged twice: {task:#}");
                *tally.entry("calls").or_default() += 1;
                *tally.entry("repeated").or_default() += sent.saturating_sub(1);
                *tally.entry("charged but never sent").or_default() += rows.len() - sent;
                *tally.entry("looked up").or_default() +=
                    usize::from(agent == "travel" && finished == 0 && call["state"] == "completed");
            }
        }
    }
    assert!(served.iter().all(|((agent, _), count)| agent == "safe" || *count == 1));
    assert_eq!(usher.total()["cost_usd"], charges.len().to_string());
    println!("{decisions} decisions, {tally:?}");
    assert!(
        decisions > 0 && tally["repeated"] > 0 && tally["looked up"] > 0,
        "no kill met such a call: {tally:?}"
    );
}
