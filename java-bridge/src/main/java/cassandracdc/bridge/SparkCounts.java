package cassandracdc.bridge;

import java.util.Map;
import java.util.TreeMap;
import java.util.stream.Collectors;
import org.apache.spark.util.AccumulatorV2;

/** The sums of a tool's counts, whose names are known only once it has run. Spark adds one attempt of each task. */
final class SparkCounts extends AccumulatorV2<Map<String, Long>, Map<String, Long>> {
    private static final long serialVersionUID = 1L;

    private final TreeMap<String, Long> sums = new TreeMap<>();

    @Override
    public synchronized boolean isZero() {
        return sums.isEmpty();
    }

    @Override
    public SparkCounts copy() {
        SparkCounts copy = new SparkCounts();
        copy.merge(this);
        return copy;
    }

    @Override
    public synchronized void reset() {
        sums.clear();
    }

    @Override
    public synchronized void add(Map<String, Long> counts) {
        counts.forEach((name, count) -> sums.merge(name, count, Long::sum));
    }

    @Override
    public void merge(AccumulatorV2<Map<String, Long>, Map<String, Long>> other) {
        add(other.value());
    }

    @Override
    public synchronized Map<String, Long> value() {
        return new TreeMap<>(sums);
    }

    String summary() {
        return value().entrySet().stream().map(Object::toString).collect(Collectors.joining(", "));
    }
}
