package cassandracdc.bridge;

import java.util.Collections;
import java.util.List;
import java.util.Map;
import java.util.TreeMap;
import java.util.function.BooleanSupplier;
import java.util.stream.Stream;

/** One run of a plugin. The shim calls the private methods, on the thread that called {@link #run}. */
final class Call {
    private final String plugin;
    private final BooleanSupplier stop;
    private final Map<String, Long> counts = new TreeMap<>();
    private Failure failure;

    /** The tool drains and returns once {@code stop} says so, or the calling thread is interrupted. */
    Call(String plugin, BooleanSupplier stop) {
        this.plugin = plugin;
        this.stop = stop;
    }

    /** Runs a whole command line. Throws a {@link Failure} unless the tool succeeds. */
    void run(List<String> arguments) {
        run(arguments, Collections.emptyMap(), null);
    }

    /** Runs a command whose flags the host has parsed. {@code clientConf} is null outside pulsar-admin. */
    void run(List<String> arguments, Map<String, String> flags, Map<String, String> clientConf) {
        Shim.require(plugin);
        // The tool writes to the process's own streams.
        System.out.flush();
        Shim.run(plugin, arguments.toArray(new String[0]), inTurn(flags),
                clientConf == null ? null : inTurn(clientConf), this);
        if (failure != null) {
            throw failure;
        }
    }

    /** The tool's final counts, after a failure too. */
    Map<String, Long> counts() {
        return counts;
    }

    private static String[] inTurn(Map<String, String> entries) {
        return entries.entrySet().stream()
                .flatMap(entry -> Stream.of(entry.getKey(), entry.getValue()))
                .toArray(String[]::new);
    }

    private boolean stopRequested() {
        return stop.getAsBoolean() || Thread.currentThread().isInterrupted();
    }

    private void counted(String name, long count) {
        counts.put(name, count);
    }

    private void ended(int exitCode, String message) {
        failure = exitCode == 0 ? null : new Failure(exitCode, message);
    }
}
