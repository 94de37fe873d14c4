import java.nio.ByteBuffer;
import java.util.HashSet;
import java.util.LongSummaryStatistics;
import java.util.Set;
import org.apache.pulsar.client.api.Message;
import org.apache.pulsar.client.api.MessageId;
import org.apache.pulsar.client.api.PulsarClient;
import org.apache.pulsar.client.api.Reader;
import org.apache.pulsar.client.api.Schema;
import org.apache.pulsar.client.api.schema.GenericRecord;
import org.apache.pulsar.common.schema.KeyValue;

/**
 * Prints a topic's first rows, decoded by the schema that the broker stores, and the rate at which all were published.
 * Fails unless there are ROWS different keys. Usage: ShowRows SERVICE_URL TOPIC ROWS
 */
public final class ShowRows {
    private static final int SHOWN = 5;

    private ShowRows() {}

    public static void main(String[] args) throws Exception {
        Set<ByteBuffer> keys = new HashSet<>();
        LongSummaryStatistics times = new LongSummaryStatistics();
        try (PulsarClient client = PulsarClient.builder().serviceUrl(args[0]).build();
                Reader<GenericRecord> reader =
                        client.newReader(Schema.AUTO_CONSUME()).topic(args[1]).startMessageId(MessageId.earliest).create()) {
            while (reader.hasMessageAvailable()) {
                Message<GenericRecord> message = reader.readNext();
                if (times.getCount() < SHOWN) {
                    KeyValue<?, ?> row = (KeyValue<?, ?>) message.getValue().getNativeObject();
                    System.out.println("key " + ((GenericRecord) row.getKey()).getNativeObject()
                            + "  value " + ((GenericRecord) row.getValue()).getNativeObject());
                }
                keys.add(ByteBuffer.wrap(message.getKeyBytes()));
                times.accept(message.getPublishTime());
            }
        }
        if (keys.size() != Integer.parseInt(args[2])) {
            throw new IllegalStateException("the topic has " + keys.size() + " different keys, not " + args[2]);
        }
        double seconds = Math.max(1, times.getMax() - times.getMin()) / 1000.0;
        System.out.printf("%,d rows with %,d different keys, published within %.2f s: %,.0f a second%n",
                times.getCount(), keys.size(), seconds, times.getCount() / seconds);
    }
}
