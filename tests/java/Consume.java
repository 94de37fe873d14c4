import java.util.HexFormat;
import java.util.concurrent.TimeUnit;
import java.util.concurrent.atomic.AtomicInteger;
import java.util.concurrent.locks.LockSupport;
import org.apache.pulsar.client.api.AuthenticationFactory;
import org.apache.pulsar.client.api.Consumer;
import org.apache.pulsar.client.api.Message;
import org.apache.pulsar.client.api.PulsarClient;
import org.apache.pulsar.client.api.PulsarClientException;
import org.apache.pulsar.client.api.SubscriptionInitialPosition;
import org.apache.pulsar.client.api.SubscriptionType;
import org.apache.pulsar.common.naming.TopicName;

/**
 * Consumes the subscription "connector" until killed, as connector instances would. Prints "ready", then a line for each
 * event: the consumer, the partition, the key in hex, when it was published and when it was consumed.
 * One more consumer joins after JOIN_AFTER events. A rate or a count of 0 means none.
 * It logs in with the token in the variable PULSAR_TOKEN.
 * Usage: Consume SERVICE_URL TOPIC TYPE CONSUMERS EVENTS_A_SECOND_EACH JOIN_AFTER
 */
public final class Consume {
    private static final AtomicInteger CONSUMED = new AtomicInteger();

    private Consume() {}

    public static void main(String[] args) throws Exception {
        PulsarClient client = PulsarClient.builder()
                .serviceUrl(args[0])
                .authentication(AuthenticationFactory.token(System.getenv("PULSAR_TOKEN")))
                .build();
        int consumers = Integer.parseInt(args[3]);
        for (int index = 0; index < consumers; index++) {
            start(client, args, index);
        }
        System.out.println("ready");
        int joinAfter = Integer.parseInt(args[5]);
        if (joinAfter > 0) {
            while (CONSUMED.get() < joinAfter) {
                Thread.sleep(1);
            }
            start(client, args, consumers);
        }
    }

    private static void start(PulsarClient client, String[] args, int index) throws PulsarClientException {
        Consumer<byte[]> consumer = client.newConsumer()
                .topic(args[1])
                .subscriptionName("connector")
                .subscriptionType(SubscriptionType.valueOf(args[2]))
                .subscriptionInitialPosition(SubscriptionInitialPosition.Earliest)
                .consumerName("instance-" + index)
                .subscribe();
        long rate = Long.parseLong(args[4]);
        new Thread(() -> consume(consumer, index, rate == 0 ? 0 : TimeUnit.SECONDS.toNanos(1) / rate)).start();
    }

    private static void consume(Consumer<byte[]> consumer, int index, long nanosEach) {
        long due = System.nanoTime();
        try {
            while (true) {
                Message<byte[]> message = consumer.receive();
                // Oversleeping is made up for, but time without messages is not.
                due = Math.max(due, System.nanoTime() - TimeUnit.MILLISECONDS.toNanos(50)) + nanosEach;
                LockSupport.parkNanos(due - System.nanoTime());
                System.out.println(index + " " + Math.max(0, TopicName.getPartitionIndex(message.getTopicName())) + " "
                        + HexFormat.of().formatHex(message.getKeyBytes()) + " " + message.getPublishTime() + " "
                        + System.currentTimeMillis());
                consumer.acknowledgeAsync(message);
                CONSUMED.incrementAndGet();
            }
        } catch (PulsarClientException closed) {
            throw new IllegalStateException(closed);
        }
    }
}
