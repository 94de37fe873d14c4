package cassandracdc.bridge;

import java.io.IOException;
import java.util.List;
import java.util.concurrent.TimeUnit;
import org.apache.spark.TaskContext;
import org.apache.spark.api.java.function.Function;

/** Runs one shard's command line. Throws to have Spark try again; otherwise returns its failure, or null. */
final class SparkTask implements Function<List<String>, Failure> {
    private static final long serialVersionUID = 1L;

    private final String plugin;
    private final int attempts;
    private final SparkCounts counts;

    SparkTask(String plugin, int attempts, SparkCounts counts) {
        this.plugin = plugin;
        this.attempts = attempts;
        this.counts = counts;
    }

    @Override
    public Failure call(List<String> arguments) throws IOException, InterruptedException {
        // An executor's input is a pipe that nobody writes to, so a tool that asked for a password would wait forever.
        System.in.close();
        TaskContext task = TaskContext.get();
        Call call = new Call(plugin, task::isInterrupted);
        Failure outcome = null;
        try {
            call.run(arguments);
        } catch (Failure failure) {
            int attempt = task.attemptNumber() + 1;
            // If the last attempt threw too, Spark would cancel the other shards.
            if (failure.exitCode > Failure.USAGE && attempt < attempts) {
                // Spark retries at once, while a lost executor may still hold the shard's lock.
                TimeUnit.SECONDS.sleep(task.isInterrupted() ? 0 : 2L * attempt);
                throw failure;
            }
            outcome = failure;
        }
        counts.add(call.counts());
        return outcome;
    }
}
