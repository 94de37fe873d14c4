import java.nio.charset.StandardCharsets;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.HexFormat;
import org.apache.pulsar.client.api.CompressionType;
import org.apache.pulsar.client.api.Producer;
import org.apache.pulsar.client.api.PulsarClient;
import org.apache.pulsar.client.api.TypedMessageBuilder;

/**
 * Stands in for the connector's output. Each line of FILE is a topic, a compression, "bytes" or "text", a key in hex and
 * a value, where "null" is a tombstone. Usage: Produce SERVICE_URL FILE
 */
public final class Produce {
    private Produce() {}

    public static void main(String[] args) throws Exception {
        try (PulsarClient client = PulsarClient.builder().serviceUrl(args[0]).build()) {
            Producer<byte[]> producer = null;
            for (String line : Files.readAllLines(Path.of(args[1]))) {
                String[] words = line.split(" ");
                if (producer == null || !producer.getTopic().equals(words[0])) {
                    if (producer != null) {
                        producer.flush();
                    }
                    producer = client.newProducer()
                            .topic(words[0]).compressionType(CompressionType.valueOf(words[1])).create();
                }
                byte[] key = HexFormat.of().parseHex(words[3]);
                TypedMessageBuilder<byte[]> message = words[2].equals("bytes")
                        ? producer.newMessage().keyBytes(key)
                        : producer.newMessage().key(new String(key, StandardCharsets.UTF_8));
                message.value(words[4].equals("null") ? null : words[4].getBytes(StandardCharsets.UTF_8)).sendAsync();
            }
            if (producer != null) {
                producer.flush();
            }
        }
    }
}
