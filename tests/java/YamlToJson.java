import com.fasterxml.jackson.databind.ObjectMapper;
import java.nio.file.Files;
import java.nio.file.Path;
import org.yaml.snakeyaml.Yaml;

/** Prints a YAML file as JSON, with the parsers that come with Cassandra. Usage: YamlToJson FILE */
public final class YamlToJson {
    private YamlToJson() {}

    public static void main(String[] args) throws Exception {
        Object document = new Yaml().load(Files.readString(Path.of(args[0])));
        System.out.println(new ObjectMapper().writeValueAsString(document));
    }
}
