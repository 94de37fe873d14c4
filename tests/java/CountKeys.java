import java.io.IOException;
import java.nio.ByteBuffer;
import java.util.ArrayList;
import java.util.BitSet;
import java.util.List;
import java.util.concurrent.Callable;
import java.util.concurrent.ExecutorService;
import java.util.concurrent.Executors;
import java.util.concurrent.Future;
import org.apache.pulsar.client.api.MessageId;
import org.apache.pulsar.client.api.PulsarClient;
import org.apache.pulsar.client.api.Reader;
import org.apache.pulsar.client.impl.MessageIdImpl;

/**
 * Reads a topic of keys (p int, c int), and prints how many of the first PARTITIONS times ROWS are missing and repeated.
 * Each partition of the topic is read from after its cursor, which is given as LEDGER:ENTRY.
 * Usage: CountKeys SERVICE_URL TOPIC PARTITIONS ROWS CURSOR...
 */
public final class CountKeys {
    private CountKeys() {}

    public static void main(String[] args) throws Exception {
        int partitions = Integer.parseInt(args[2]);
        int rows = Integer.parseInt(args[3]);
        BitSet seen = new BitSet();
        long events = 0;
        try (PulsarClient client = PulsarClient.builder().serviceUrl(args[0]).build()) {
            List<String> parts = client.getPartitionsForTopic(args[1], false).get();
            // A partition is read only as fast as its bookie answers, so all are read at once.
            ExecutorService readers = Executors.newFixedThreadPool(parts.size());
            try {
                List<Callable<Long>> reads = new ArrayList<>();
                for (int index = 0; index < parts.size(); index++) {
                    String part = parts.get(index);
                    String[] cursor = args[4 + index].split(":");
                    MessageId after = new MessageIdImpl(Long.parseLong(cursor[0]), Long.parseLong(cursor[1]), -1);
                    reads.add(() -> read(client, part, after, partitions, rows, seen));
                }
                for (Future<Long> read : readers.invokeAll(reads)) {
                    events += read.get();
                }
            } finally {
                readers.shutdown();
            }
        }
        System.out.println("missing " + (partitions * rows - seen.cardinality()));
        System.out.println("repeated " + (events - seen.cardinality()));
    }

    private static long read(PulsarClient client, String part, MessageId after, int partitions, int rows, BitSet seen)
            throws IOException {
        long events = 0;
        try (Reader<byte[]> reader = client.newReader().topic(part).startMessageId(after).create()) {
            while (reader.hasMessageAvailable()) {
                ByteBuffer key = ByteBuffer.wrap(reader.readNext().getKeyBytes());
                int partition = avroInt(key);
                int row = avroInt(key) == 1 ? avroInt(key) : rows;
                if (partition < partitions && row < rows) {
                    synchronized (seen) {
                        seen.set(partition * rows + row);
                    }
                    events++;
                }
            }
        }
        return events;
    }

    private static int avroInt(ByteBuffer bytes) {
        int zigzag = 0;
        for (int shift = 0; ; shift += 7) {
            byte next = bytes.get();
            zigzag |= (next & 0x7f) << shift;
            if (next >= 0) {
                return (zigzag >>> 1) ^ -(zigzag & 1);
            }
        }
    }
}
