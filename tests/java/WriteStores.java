import java.io.File;
import java.io.OutputStream;
import java.nio.file.Files;
import java.nio.file.Path;
import java.security.Key;
import java.security.KeyStore;
import java.security.cert.Certificate;
import java.util.Base64;
import java.util.Map;

/**
 * Writes one entry of a key store as ALIAS.pem, ALIAS.key, ALIAS.jks and ALIAS.p12.
 * Usage: WriteStores STORE PASSWORD ALIAS trust|identity
 */
public final class WriteStores {
    private WriteStores() {}

    public static void main(String[] args) throws Exception {
        char[] password = args[1].toCharArray();
        String alias = args[2];
        KeyStore source = KeyStore.getInstance(new File(args[0]), password);
        Certificate[] chain = source.getCertificateChain(alias);
        Key key = source.getKey(alias, password);
        writePem(alias + ".pem", "CERTIFICATE", chain[0].getEncoded());
        writePem(alias + ".key", "PRIVATE KEY", key.getEncoded());
        for (Map.Entry<String, String> format : Map.of("JKS", ".jks", "PKCS12", ".p12").entrySet()) {
            KeyStore store = KeyStore.getInstance(format.getKey());
            store.load(null, password);
            if (args[3].equals("trust")) {
                store.setCertificateEntry(alias, chain[0]);
            } else {
                store.setKeyEntry(alias, key, password, chain);
            }
            try (OutputStream out = Files.newOutputStream(Path.of(alias + format.getValue()))) {
                store.store(out, password);
            }
        }
    }

    private static void writePem(String file, String label, byte[] der) throws Exception {
        String body = Base64.getMimeEncoder(64, new byte[] {'\n'}).encodeToString(der);
        Files.writeString(Path.of(file), "-----BEGIN %s-----\n%s\n-----END %s-----\n".formatted(label, body, label));
    }
}
