package cassandracdc.bridge;

import java.lang.invoke.MethodHandleProxies;
import java.lang.invoke.MethodHandles;
import java.lang.invoke.MethodType;
import java.lang.reflect.Method;
import java.util.HashMap;
import java.util.Map;
import java.util.concurrent.atomic.AtomicBoolean;

/**
 * While open, turns Ctrl-C, SIGTERM and SIGHUP into a request to stop. Under nohup, the JVM leaves SIGHUP ignored.
 *
 * <p>A shutdown hook would race pulsar-admin's own halt, and lose the last message. {@code sun.misc.Signal} does not,
 * but {@code --release 8} hides it, hence the reflection.
 */
final class StopSignals implements AutoCloseable {
    private static final int INTERRUPTED = 4;

    private final AtomicBoolean received = new AtomicBoolean();
    private final Map<Object, Object> previousHandlers = new HashMap<>();
    private Method handle;

    StopSignals() {
        try {
            Class<?> signalType = Class.forName("sun.misc.Signal");
            Class<?> handlerType = Class.forName("sun.misc.SignalHandler");
            handle = signalType.getMethod("handle", signalType, handlerType);
            Object handler = MethodHandleProxies.asInterfaceInstance(handlerType,
                    MethodHandles.lookup().bind(this, "onSignal", MethodType.methodType(void.class, Object.class)));
            for (String name : new String[] {"INT", "TERM", "HUP"}) {
                Object signal = signalType.getConstructor(String.class).newInstance(name);
                previousHandlers.put(signal, handle.invoke(null, signal, handler));
            }
        } catch (ReflectiveOperationException e) {
            // As under -Xrs. A signal then ends the JVM at once, and the next run resumes as after any kill.
            System.err.println("warning: this JVM does not hand over signals, so Ctrl-C will stop it without draining");
        }
    }

    boolean received() {
        return received.get();
    }

    private void onSignal(Object signal) {
        if (received.getAndSet(true)) {
            // The user insists, and a native call cannot be abandoned in any other way.
            Runtime.getRuntime().halt(INTERRUPTED);
        }
    }

    @Override
    public void close() {
        try {
            for (Map.Entry<Object, Object> previous : previousHandlers.entrySet()) {
                handle.invoke(null, previous.getKey(), previous.getValue());
            }
        } catch (ReflectiveOperationException e) {
            throw new IllegalStateException("cannot restore the signal handlers", e);
        }
    }
}
