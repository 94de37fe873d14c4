//! The native methods of the bridge's `Shim` class: they load plugins at run time, and run them.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::mpsc::{RecvTimeoutError, channel};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::thread;
use std::time::Duration;

use jni::errors::ThrowRuntimeExAndDefault;
use jni::objects::{JClass, JObject, JObjectArray, JString};
use jni::{Env, EnvUnowned, JValue, jni_sig, jni_str};
use plugin_api::{Entries, Host, LoadError, Outcome, Plugin, RString, RVec, Request, Tuple2};

const STOP_POLL: Duration = Duration::from_millis(50);
/// What a binary's main thread gets. A Java thread has an eighth of it.
const STACK_SIZE: usize = 8 << 20;

type Strings<'local> = JObjectArray<'local, JString<'local>>;

#[derive(Debug, thiserror::Error)]
enum Error {
    #[error(transparent)]
    Jni(#[from] jni::errors::Error),
    #[error("the plugin {0} is not loaded")]
    NotLoaded(String),
    #[error("cannot start a thread: {0}")]
    Thread(#[from] std::io::Error),
}

/// Returns null, or why the library cannot be loaded.
#[expect(unsafe_code, reason = "the JVM finds this function by its name")]
#[unsafe(no_mangle)]
extern "system" fn Java_cassandracdc_bridge_Shim_load<'local>(
    mut env: EnvUnowned<'local>,
    _class: JClass<'local>,
    name: JString<'local>,
    path: JString<'local>,
) -> JString<'local> {
    guarded(&mut env, |env| match load(name.try_to_string(env)?, Path::new(&path.try_to_string(env)?)) {
        Ok(()) => Ok(JString::null()),
        Err(error) => Ok(JString::from_str(env, error.to_string())?),
    })
}

/// `flags` and `client_conf` hold names and values in turn. `call` is asked whether to stop, and told the outcome.
#[expect(unsafe_code, reason = "the JVM finds this function by its name")]
#[unsafe(no_mangle)]
extern "system" fn Java_cassandracdc_bridge_Shim_run<'local>(
    mut env: EnvUnowned<'local>,
    _class: JClass<'local>,
    name: JString<'local>,
    arguments: Strings<'local>,
    flags: Strings<'local>,
    client_conf: Strings<'local>,
    call: JObject<'local>,
) {
    guarded(&mut env, |env| {
        let name = name.try_to_string(env)?;
        let plugin = plugins().get(&name).copied().ok_or(Error::NotLoaded(name))?;
        let client_conf = if client_conf.is_null() { None } else { Some(entries(env, &client_conf)?) };
        let request = Request {
            arguments: strings(env, &arguments)?,
            flags: entries(env, &flags)?,
            client_conf: client_conf.into(),
        };
        let outcome = run(plugin, request, || {
            // If Java cannot be asked, the tool stops, and the pending exception is thrown once it has.
            let answer = env.call_method(&call, jni_str!("stopRequested"), jni_sig!("()Z"), &[]);
            answer.and_then(|answer| answer.z()).unwrap_or(true)
        })?;
        report(env, &call, outcome)
    });
}

/// Every entry point goes through here: an error or a panic becomes a Java exception.
fn guarded<'local, T: Default>(
    env: &mut EnvUnowned<'local>,
    work: impl FnOnce(&mut Env<'local>) -> Result<T, Error>,
) -> T {
    env.with_env(work).resolve::<ThrowRuntimeExAndDefault>()
}

fn plugins() -> MutexGuard<'static, BTreeMap<String, Plugin>> {
    static PLUGINS: Mutex<BTreeMap<String, Plugin>> = Mutex::new(BTreeMap::new());
    PLUGINS.lock().unwrap_or_else(PoisonError::into_inner)
}

fn load(name: String, path: &Path) -> Result<(), LoadError> {
    plugins().insert(name, Plugin::load(path)?);
    Ok(())
}

/// The tool gets a thread of its own, so that only the calling thread ever talks to the JVM.
fn run(plugin: Plugin, request: Request, mut stop_requested: impl FnMut() -> bool) -> Result<Outcome, Error> {
    let host = Host::default();
    let (sender, receiver) = channel();
    let tool = thread::Builder::new().name("cassandra-cdc".to_owned()).stack_size(STACK_SIZE);
    let tool_host = host.clone();
    tool.spawn(move || sender.send(plugin.run(request, tool_host)).is_ok())?;
    loop {
        if !host.stop_requested() && stop_requested() {
            host.request_stop();
        }
        match receiver.recv_timeout(STOP_POLL) {
            Err(RecvTimeoutError::Timeout) => {}
            received => return Ok(received.expect("a plugin catches its own panics")),
        }
    }
}

fn report(env: &mut Env<'_>, call: &JObject<'_>, outcome: Outcome) -> Result<(), Error> {
    for Tuple2(name, count) in outcome.counts {
        let name = JString::from_str(env, name.as_str())?;
        let values = [JValue::Object(&name), JValue::Long(count.try_into().unwrap_or(i64::MAX))];
        env.call_method(call, jni_str!("counted"), jni_sig!("(Ljava/lang/String;J)V"), &values)?;
        env.delete_local_ref(name);
    }
    let message = match outcome.message.into_option() {
        Some(message) => JString::from_str(env, message.as_str())?,
        None => JString::null(),
    };
    let values = [JValue::Int(outcome.exit_code.into()), JValue::Object(&message)];
    env.call_method(call, jni_str!("ended"), jni_sig!("(ILjava/lang/String;)V"), &values)?;
    Ok(())
}

fn strings(env: &mut Env<'_>, array: &Strings<'_>) -> Result<RVec<RString>, Error> {
    (0..array.len(env)?)
        .map(|index| {
            let element = array.get_element(env, index)?;
            let text = element.try_to_string(env)?;
            env.delete_local_ref(element);
            Ok(text.into())
        })
        .collect()
}

fn entries(env: &mut Env<'_>, array: &Strings<'_>) -> Result<Entries, Error> {
    Ok(strings(env, array)?.chunks_exact(2).map(|pair| Tuple2(pair[0].clone(), pair[1].clone())).collect())
}
