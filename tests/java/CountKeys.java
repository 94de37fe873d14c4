import java.nio.ByteBuffer;
import java.util.BitSet;
import org.apache.pulsar.client.api.MessageId;
import org.apache.pulsar.client.api.PulsarClient;
import org.apache.pulsar.client.api.Reader;

/**
 * Reads a topic of keys (p int, c int), and prints how many of the first PARTITIONS times ROWS are missing and repeated.
 * Usage: CountKeys SERVICE_URL TOPIC PARTITIONS ROWS
 */
public final class CountKeys {
    private CountKeys() {}

    public static void main(String[] args) throws Exception {
        int partitions = Integer.parseInt(args[2]);
        int rows = Integer.parseInt(args[3]);
        BitSet seen = new BitSet();
        long events = 0;
        try (PulsarClient client = PulsarClient.builder().serviceUrl(args[0]).build()) {
            for (String part : client.getPartitionsForTopic(args[1], false).get()) {
                try (Reader<byte[]> reader = client.newReader()
                        .topic(part).startMessageId(MessageId.earliest).receiverQueueSize(50_000).create()) {
                    while (reader.hasMessageAvailable()) {
                        ByteBuffer key = ByteBuffer.wrap(reader.readNext().getKeyBytes());
                        int partition = avroInt(key);
                        int row = avroInt(key) == 1 ? avroInt(key) : rows;
                        if (partition < partitions && row < rows) {
                            seen.set(partition * rows + row);
                            events++;
                        }
                    }
                }
            }
        }
        System.out.println("missing " + (partitions * rows - seen.cardinality()));
        System.out.println("repeated " + (events - seen.cardinality()));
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
