package cassandracdc.bridge;

import java.util.ArrayList;
import java.util.Arrays;
import java.util.Collections;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import java.util.stream.Collectors;
import java.util.stream.IntStream;
import org.apache.spark.SparkConf;
import org.apache.spark.api.java.JavaSparkContext;

/** {@code spark-submit JAR TOOL ARGUMENTS}: one task for each shard, between the tool's own first and last step. */
public final class SparkJob {
    static final String SHARDS = "spark.cassandracdc.shards";
    /** Not the number of executors: a job resumes only with as many shards as before. */
    private static final String DEFAULT_SHARDS = "8";
    private static final String REDACTION = "spark.redaction.regex";
    private static final String SPARKS_REDACTION = "(?i)secret|password|token|access[.]?key";

    private SparkJob() {}

    public static void main(String[] args) {
        try {
            ShardedCommand command = new ShardedCommand(Arrays.asList(args));
            if (command.isSplit()) {
                run(command);
            } else {
                runOnDriver(command, command.whole());
            }
        } catch (Failure failure) {
            System.err.println(failure.getMessage());
            System.exit(failure.exitCode);
        }
    }

    private static void run(ShardedCommand command) {
        SparkConf conf = configure(command);
        int shards = shardCount(conf);
        SparkCounts counts = new SparkCounts();
        List<Failure> outcomes;
        try (JavaSparkContext spark = new JavaSparkContext(conf)) {
            if (command.hasSteps()) {
                runOnDriver(command, command.step("plan", shards));
            }
            outcomes = runShards(spark, command, shards, counts);
        }
        // After Spark has stopped, so that its log does not bury the result.
        printFailures(outcomes);
        System.out.println(command.title() + ": " + Collections.frequency(outcomes, null) + " of " + shards
                + " shards succeeded." + (counts.isZero() ? "" : " Their counts add up to: " + counts.summary()));
        int worst = outcomes.stream().mapToInt(SparkJob::exitCode).max().orElse(0);
        if (command.hasSteps() && worst <= Failure.DONE_WITH_ERRORS) {
            runOnDriver(command, command.step("finish", shards));
        }
        if (worst != 0) {
            throw new Failure(worst, "not every shard succeeded");
        }
    }

    private static SparkConf configure(ShardedCommand command) {
        // Spark copies system properties to its UI and event log, and this one is the whole command line.
        System.setProperty("sun.java.command", command.title());
        SparkConf conf = new SparkConf().setIfMissing("spark.app.name", command.title());
        // Spark's pattern misses spark.executorEnv.CASSANDRA_CDC_PULSAR_AUTH_PARAMS.
        conf.set(REDACTION, "CASSANDRA_CDC_|" + conf.get(REDACTION, SPARKS_REDACTION));
        // A second copy of a running shard could only repeat its work, or fail on its lock.
        return conf.set("spark.speculation", "false");
    }

    private static int shardCount(SparkConf conf) {
        String text = conf.get(SHARDS, DEFAULT_SHARDS).trim();
        if (!text.matches("[1-9][0-9]{0,4}")) {
            throw new Failure(Failure.USAGE, SHARDS + " must be a number from 1 to 99999, not \"" + text + "\"");
        }
        return Integer.parseInt(text);
    }

    private static void runOnDriver(ShardedCommand command, List<String> arguments) {
        try (StopSignals signals = new StopSignals()) {
            new Call(command.plugin(), signals::received).run(arguments);
        }
    }

    /** Returns each shard's failure, or null for its success. */
    private static List<Failure> runShards(
            JavaSparkContext spark, ShardedCommand command, int shards, SparkCounts counts) {
        spark.sc().register(counts, "counts");
        spark.setJobDescription(command.title());
        int attempts = spark.isLocal() ? 1 : spark.getConf().getInt("spark.task.maxFailures", 4);
        List<List<String>> lines =
                IntStream.range(0, shards).mapToObj(index -> command.shard(index, shards)).collect(Collectors.toList());
        try {
            return spark.parallelize(lines, shards).map(new SparkTask(command.plugin(), attempts, counts)).collect();
        } catch (Exception e) {
            // SparkException is checked, but Scala does not declare it.
            throw new Failure("Spark gave up: " + e.getMessage());
        }
    }

    /** A wrong flag or password fails every shard alike, and is said once. */
    private static void printFailures(List<Failure> outcomes) {
        Map<String, List<Integer>> shardsByMessage = new LinkedHashMap<>();
        for (int index = 0; index < outcomes.size(); index++) {
            if (outcomes.get(index) != null) {
                shardsByMessage.computeIfAbsent(outcomes.get(index).getMessage(), key -> new ArrayList<>()).add(index);
            }
        }
        shardsByMessage.forEach((message, shards) -> System.err.println("shards " + shards + ": " + message));
    }

    private static int exitCode(Failure outcome) {
        return outcome == null ? 0 : outcome.exitCode;
    }
}
